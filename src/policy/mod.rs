//! Who may have which certificate.
