//! How the CA is doing, and whether a person is needed.

mod disk;
mod forecast;
mod problems;
mod report;
mod survey;

pub use self::{
    disk::DiskWatch,
    report::{Monitor, Status},
    survey::Surveyor,
};
