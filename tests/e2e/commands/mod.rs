//! The client commands, the agent and the Rust client.
