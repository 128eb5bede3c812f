//! One root for many CAs: a parent's side of it, and a child's.

mod children;
mod error;
mod exchange;
mod findings;
mod follower;
mod intermediates;
mod jwt_keys;
mod leak;
mod reports;
mod roster;

pub use self::{
    children::Children,
    error::FamilyError,
    exchange::{Answer, Question, Report, Versions},
    findings::{ChildStatus, FamilyStatus, NAMED, ParentStatus, token_warnings},
    follower::Follower,
    roster::Roster,
};
