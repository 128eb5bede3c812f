//! Keeps the webhook configurations that `--manage-webhooks` gives in being.

mod drift;
mod files;
mod schema;

pub use files::load;
