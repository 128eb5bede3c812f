//! Keys that wait for a certificate from a CA elsewhere.

use super::{Authorities, ChangeError, SigningRequest};
use crate::pki::AuthorityId;

impl Authorities {
    pub fn request(&self, id: AuthorityId) -> Option<&SigningRequest> {
        self.requests.iter().find(|request| request.id() == id)
    }

    pub fn add_request(&mut self, request: SigningRequest) -> Result<(), ChangeError> {
        const MOST: usize = 16;
        if self.requests.len() >= MOST {
            return Err(ChangeError::TooManyRequests(MOST));
        }
        self.requests.push(request);
        Ok(())
    }

    pub fn drop_request(&mut self, id: AuthorityId) {
        self.requests.retain(|request| request.id() != id);
    }
}
