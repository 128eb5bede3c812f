//! The life cycle of the roots.
