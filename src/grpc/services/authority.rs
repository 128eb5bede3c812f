//! `AuthorityService`.

use tonic::{Request, Response};

use super::{Answer, Api, open};
use crate::{
    api::{servers::authority_service_server::AuthorityService, *},
    ca::{Import, Operation, Rotate},
    grpc::{parse, render},
};

#[tonic::async_trait]
impl AuthorityService for Api {
    async fn list_authorities(
        &self,
        _: Request<ListAuthoritiesRequest>,
    ) -> Answer<ListAuthoritiesResponse> {
        let authorities = render::authorities(&self.ca.mirror.state().authorities);
        Ok(Response::new(ListAuthoritiesResponse { authorities }))
    }

    async fn rotate_authority(
        &self,
        request: Request<RotateAuthorityRequest>,
    ) -> Answer<RotateAuthorityResponse> {
        let (session, request) = open(request)?;
        let leaked = parse::each("compromised_authority_ids", &request.compromised_authority_ids);
        let rotate = Rotate {
            request_id: request.request_id,
            compromised: self.audited(&session, Operation::Compromise, leaked).await?,
            force: request.force,
            dry_run: request.dry_run,
        };
        let rotation = render::rotation(self.ca.rotations.rotate(&session, rotate).await?);
        Ok(Response::new(RotateAuthorityResponse { rotation: Some(rotation) }))
    }

    async fn import_authority(
        &self,
        request: Request<ImportAuthorityRequest>,
    ) -> Answer<ImportAuthorityResponse> {
        let (session, request) = open(request)?;
        let import = Import {
            certificates: request.certificate_pem.into(),
            key: request.private_key_pem.into(),
            crls: self.audited(&session, Operation::Import, parse::crls(&request.crl_pem)).await?,
            allow_dropped_root: request.allow_dropped_root,
            trust_only: request.trust_only,
            request_id: request.request_id,
            force: request.force,
            dry_run: request.dry_run,
        };
        let outcome = self.ca.imports.import(&session, import).await?;
        Ok(Response::new(ImportAuthorityResponse {
            rotation: outcome.rotation.map(render::rotation),
            warnings: outcome.warnings,
            authorities: outcome.authorities.iter().map(render::authority).collect(),
        }))
    }

    async fn abort_rotation(
        &self,
        request: Request<AbortRotationRequest>,
    ) -> Answer<AbortRotationResponse> {
        let (session, request) = open(request)?;
        let id = parse::optional("authority_id", &request.authority_id);
        let id = self.audited(&session, Operation::Abort, id).await?;
        let dropped = render::authority(&self.ca.rotations.abort(&session, id).await?);
        Ok(Response::new(AbortRotationResponse { authority: Some(dropped) }))
    }

    async fn retire_authority(
        &self,
        request: Request<RetireAuthorityRequest>,
    ) -> Answer<RetireAuthorityResponse> {
        let (session, request) = open(request)?;
        let id = parse::required("authority_id", &request.authority_id);
        let id = self.audited(&session, Operation::Retire, id).await?;
        let retirement =
            self.ca.retirements.retire(&session, id, request.force, request.dry_run).await?;
        Ok(Response::new(RetireAuthorityResponse {
            authority: Some(render::authority(&retirement.authority)),
            live_count: retirement.live.count,
            live_certificates: render::sample(retirement.live),
            warnings: retirement.warnings,
        }))
    }
}
