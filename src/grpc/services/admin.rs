//! `AdminService`.

use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Answer, Api, open};
use crate::{
    api::{servers::admin_service_server::AdminService, *},
    ca::Operation,
    grpc::{parse, render},
};

#[tonic::async_trait]
impl AdminService for Api {
    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Answer<CreateTokenResponse> {
        let (session, request) = open(request)?;
        let new = self.audited(&session, Operation::CreateToken, parse::new_token(request)).await?;
        let (secrets, token) = self.ca.tokens.create(&session, new).await?;
        let (acme_key_id, acme_hmac_key) = render::acme_binding(&secrets, &token);
        let (warnings, token) = (self.ca.tokens.warnings(&token), Some(render::token(token)));
        let secret = secrets.bearer.as_str().into();
        Ok(Response::new(CreateTokenResponse {
            secret,
            token,
            warnings,
            acme_key_id,
            acme_hmac_key,
        }))
    }

    async fn update_token(
        &self,
        request: Request<UpdateTokenRequest>,
    ) -> Answer<UpdateTokenResponse> {
        let (session, request) = open(request)?;
        let update = parse::token_update(&request);
        let update = self.audited(&session, Operation::UpdateToken, update).await?;
        let token = self.ca.tokens.update(&session, &request.name, update).await?;
        let (warnings, token) = (self.ca.tokens.warnings(&token), Some(render::token(token)));
        Ok(Response::new(UpdateTokenResponse { token, warnings }))
    }

    async fn roll_token(&self, request: Request<RollTokenRequest>) -> Answer<RollTokenResponse> {
        let (session, request) = open(request)?;
        let overlap = parse::duration("overlap", &request.overlap);
        let overlap = self.audited(&session, Operation::RollToken, overlap).await?;
        let (secrets, token) =
            self.ca.tokens.roll(&session, &request.name, overlap.unwrap_or_default()).await?;
        let (acme_key_id, acme_hmac_key) = render::acme_binding(&secrets, &token);
        let (secret, token) = (secrets.bearer.as_str().into(), Some(render::token(token)));
        Ok(Response::new(RollTokenResponse { secret, token, acme_key_id, acme_hmac_key }))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Answer<ListTokensResponse> {
        let (session, _) = open(request)?;
        let tokens = self.ca.tokens.list(&session).await?.into_iter().map(render::token).collect();
        Ok(Response::new(ListTokensResponse { tokens }))
    }

    async fn delete_token(
        &self,
        request: Request<DeleteTokenRequest>,
    ) -> Answer<DeleteTokenResponse> {
        let (session, request) = open(request)?;
        self.ca.tokens.delete(&session, &request.name).await?;
        Ok(Response::new(DeleteTokenResponse {}))
    }

    async fn resume_writes(
        &self,
        request: Request<ResumeWritesRequest>,
    ) -> Answer<ResumeWritesResponse> {
        let (session, _) = open(request)?;
        self.ca.backups.resume_writes(&session).await?;
        Ok(Response::new(ResumeWritesResponse {}))
    }

    async fn list_audit_events(
        &self,
        request: Request<ListAuditEventsRequest>,
    ) -> Answer<ListAuditEventsResponse> {
        let (session, request) = open(request)?;
        let page = self.ca.lookups.audit_events(&session, parse::audit_query(request)?).await?;
        Ok(Response::new(ListAuditEventsResponse {
            events: page.items.into_iter().map(render::audit_event).collect(),
            next_page_token: page.next.unwrap_or_default(),
        }))
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let (session, _) = open(request)?;
        Ok(Response::new(render::status(self.ca.monitor.status(&session).await?)))
    }

    type CreateBackupStream = BoxStream<'static, Result<CreateBackupResponse, Status>>;

    async fn create_backup(
        &self,
        request: Request<CreateBackupRequest>,
    ) -> Answer<Self::CreateBackupStream> {
        let (session, request) = open(request)?;
        let chunks =
            self.ca.backups.create(&session, request.passphrase.into(), request.r#final).await?;
        let mut warnings = self.ca.backups.warnings();
        let responses = chunks.map(move |chunk| {
            let chunk = chunk?;
            Ok(CreateBackupResponse {
                chunk: chunk.bytes,
                records: chunk.records,
                total_records: chunk.total,
                warnings: std::mem::take(&mut warnings),
            })
        });
        Ok(Response::new(responses.boxed()))
    }
}
