//! `CertificateService`.

use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Answer, Api, open};
use crate::{
    api::{servers::certificate_service_server::CertificateService, *},
    grpc::{parse, render},
};

#[tonic::async_trait]
impl CertificateService for Api {
    async fn issue_certificate(
        &self,
        request: Request<IssueCertificateRequest>,
    ) -> Answer<IssueCertificateResponse> {
        let (session, request) = open(request)?;
        let asked = [&request.dns_names[..], &request.ip_addresses];
        let order = self.audited_about(&session, "issue", asked, parse::order(&request)).await?;
        Ok(Response::new(render::issued(self.ca.issue(&session, order).await?)))
    }

    async fn renew_certificate(
        &self,
        request: Request<RenewCertificateRequest>,
    ) -> Answer<RenewCertificateResponse> {
        let (session, request) = open(request)?;
        let serial = self.audited(&session, "renew", parse::serial(&request.serial)).await?;
        let csr = self.audited(&session, "renew", parse::csr(&request.csr_pem)).await?;
        let IssueCertificateResponse { certificate, private_key_pem, bundle_pem, warnings } =
            render::issued(self.ca.renew(&session, serial, csr).await?);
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
        let (order, held) = self.audited_about(&session, "issue", asked, parsed).await?;
        let responses = self.ca.keep_issued(session, order, held).map(|issued| {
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
        let found = self.ca.certificate(&session, parse::serial(&request.serial)?).await?;
        Ok(Response::new(GetCertificateResponse { certificate: Some(render::certificate(found)) }))
    }

    async fn list_certificates(
        &self,
        request: Request<ListCertificatesRequest>,
    ) -> Answer<ListCertificatesResponse> {
        let (session, request) = open(request)?;
        let page = self.ca.certificates(&session, parse::certificate_query(request)?).await?;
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
        let serial = self.audited(&session, "revoke", parse::serial(&request.serial)).await?;
        let reason = parse::revocation_reason(request.reason);
        let reason = self.audited(&session, "revoke", reason).await?;
        let revoked = self.ca.revoke(&session, serial, reason).await?;
        let certificate = Some(render::certificate(revoked.certificate));
        Ok(Response::new(RevokeCertificateResponse { certificate, others_revoked: revoked.others }))
    }
}
