//! The use cases: issue, revoke, rotate, import.
