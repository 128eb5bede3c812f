//! What every request passes, whichever way it came in.

mod admit;
mod authentication;
mod load;
mod operation;
mod pool;
mod quota;
mod refusals;
mod reviewer;

pub use self::{
    admit::{Admission, Holder},
    authentication::{Authenticator, SECRET_PREFIX, Session},
    load::Load,
    operation::{Attempt, Operation},
    pool::{Permit, Pool},
    quota::{DISK_RETRY, Quotas, Ticket},
    reviewer::{Account, ReviewError, Reviewer},
};
