//! The CA's authorities: founding them, changing them, and keeping them the cluster's.

mod driver;
mod editor;
mod founding;
mod guard;
mod import;
mod import_checks;
mod plan;
mod reports;
mod retire;
mod rotate;

pub use self::{
    driver::Driver,
    editor::Editor,
    founding::Founding,
    guard::Guard,
    import::{Import, Imports},
    plan::{Planner, Rotation, describe_exception},
    reports::Reports,
    retire::Retirements,
    rotate::{Rotate, Rotations},
};
