//! What other TLS stacks make of our certificates, and we of their files.
