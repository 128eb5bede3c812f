//! What the CA keeps, in sled or PostgreSQL.
