//! What the services share.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use crate::{
    ca::{Ca, Operation, Session},
    pki::Names,
};

pub type Answer<T> = Result<Response<T>, Status>;

/// Implements each service by calling the CA.
#[derive(Clone)]
pub struct Api {
    pub ca: Arc<Ca>,
}

impl Api {
    /// Has the CA audit a request that could not be parsed.
    pub async fn audited<T>(
        &self,
        session: &Session,
        operation: Operation,
        parsed: Result<T, Status>,
    ) -> Result<T, Status> {
        self.audited_about(session, operation, [], parsed).await
    }

    /// The same for a request that asks for names. Those that are valid go in the audit trail.
    pub async fn audited_about<T, const N: usize>(
        &self,
        session: &Session,
        operation: Operation,
        asked: [&[String]; N],
        parsed: Result<T, Status>,
    ) -> Result<T, Status> {
        if let Err(status) = &parsed {
            let asked = asked.into_iter().flatten().take(Names::MAX);
            let names: Vec<_> = asked.filter_map(|name| name.parse().ok()).collect();
            let attempt = operation.for_names(&names);
            self.ca.admission.refuse(session.caller(), attempt, status.message()).await;
        }
        parsed
    }
}

/// The session that the dispatcher attached, and the message.
pub fn open<T>(request: Request<T>) -> Result<(Session, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let missing = || Status::internal("a method that needs a credential is listed as public");
    Ok((extensions.remove().ok_or_else(missing)?, message))
}
