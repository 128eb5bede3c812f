//! The flags that say where the store and its seal key are.
