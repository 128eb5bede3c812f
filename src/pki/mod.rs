//! Names, keys, CSRs, certificates, bundles and signing. No I/O and no clock.
