//! `CertificateService`.

use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Answer, Api, open};
use crate::{
    api::{servers::certificate_service_server::CertificateService, *},
    ca::Operation,
    grpc::{parse, render, status::invalid},
};

#[tonic::async_trait]
impl CertificateService for Api {
    async fn issue_certificate(
        &self,
        request: Request<IssueCertificateRequest>,
    ) -> Answer<IssueCertificateResponse> {
        let (session, request) = open(request)?;
        let asked = [&request.dns_names[..], &request.ip_addresses];
        let order =
            self.audited_about(&session, Operation::Issue, asked, parse::order(&request)).await?;
        Ok(Response::new(render::issued(self.ca.issuance.issue(&session, &order).await?)))
    }

    async fn renew_certificate(
        &self,
        request: Request<RenewCertificateRequest>,
    ) -> Answer<RenewCertificateResponse> {
        let (session, request) = open(request)?;
        let serial =
            self.audited(&session, Operation::Renew, parse::serial(&request.serial)).await?;
        let csr = self.audited(&session, Operation::Renew, parse::csr(&request.csr_pem)).await?;
        let IssueCertificateResponse { certificate, private_key_pem, bundle_pem, warnings } =
            render::issued(self.ca.issuance.renew(&session, serial, csr).await?);
        let response =
            RenewCertificateResponse { certificate, private_key_pem, bundle_pem, warnings };
        Ok(Response::new(response))
    }

    type WatchCertificateStream = BoxStream<'static, Result<WatchCertificateResponse, Status>>;

    async fn watch_certificate(
        &self,
        request: Request<WatchCertificateRequest>,
    ) -> Answer<Self::WatchCertificateStream> {
        let (session, request) = open(request)?;
        let asked = [&request.dns_names[..], &request.ip_addresses];
        let parsed = parse::standing_order(request.clone());
        let (order, held) = self.audited_about(&session, Operation::Issue, asked, parsed).await?;
        let responses = self.ca.streams.open(session, order, held).map(|issued| {
            let issued = issued?;
            let state = issued.state.clone();
            let IssueCertificateResponse { certificate, private_key_pem, bundle_pem, warnings } =
                render::issued(issued);
            Ok(WatchCertificateResponse {
                certificate,
                private_key_pem,
                bundle_pem,
                warnings,
                ca_id: state.authorities.ca_id.clone(),
                generation: state.authorities.generation,
            })
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn get_certificate(
        &self,
        request: Request<GetCertificateRequest>,
    ) -> Answer<GetCertificateResponse> {
        let (session, request) = open(request)?;
        let found = self.ca.lookups.certificate(&session, parse::serial(&request.serial)?).await?;
        Ok(Response::new(GetCertificateResponse { certificate: Some(render::certificate(found)) }))
    }

    async fn list_certificates(
        &self,
        request: Request<ListCertificatesRequest>,
    ) -> Answer<ListCertificatesResponse> {
        let (session, request) = open(request)?;
        let within = parse::duration("expiring_within", &request.expiring_within)?;
        let query = parse::certificate_query(request)?;
        let page = self.ca.lookups.certificates(&session, query, within).await?;
        Ok(Response::new(ListCertificatesResponse {
            certificates: page.items.into_iter().map(render::certificate).collect(),
            next_page_token: page.next.unwrap_or_default(),
        }))
    }

    async fn revoke_certificate(
        &self,
        request: Request<RevokeCertificateRequest>,
    ) -> Answer<RevokeCertificateResponse> {
        let (session, request) = open(request)?;
        let serial =
            self.audited(&session, Operation::Revoke, parse::serial(&request.serial)).await?;
        let reason = parse::revocation_reason(request.reason);
        let reason = self.audited(&session, Operation::Revoke, reason).await?;
        let leaf = parse::certificate(&request.certificate_pem);
        let leaf = self.audited(&session, Operation::Revoke, leaf).await?;
        let revoked = self.ca.revocations.revoke(&session, serial, leaf, reason).await?;
        let certificate = Some(render::certificate(revoked.certificate));
        Ok(Response::new(RevokeCertificateResponse { certificate, others_revoked: revoked.others }))
    }

    async fn revoke_requester(
        &self,
        request: Request<RevokeRequesterRequest>,
    ) -> Answer<RevokeRequesterResponse> {
        let (session, request) = open(request)?;
        let parsed = match request.requester.trim() {
            "" => Err(invalid("requester", "say whose certificates to revoke")),
            requester => parse::revocation_reason(request.reason).map(|reason| (requester, reason)),
        };
        let (requester, reason) = self.audited(&session, Operation::Revoke, parsed).await?;
        let revoked = self.ca.revocations.revoke_requester(&session, requester, reason).await?;
        Ok(Response::new(RevokeRequesterResponse { revoked }))
    }
}
