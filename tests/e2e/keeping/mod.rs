//! Nothing acknowledged is lost: stores, faults, backups and replicas.

pub mod database;
