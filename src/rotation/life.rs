use jiff::Timestamp;

use crate::pki::{BACKDATE, Certificate};

/// A certificate's life from when it was signed, which is after its backdated start.
#[derive(Clone, Copy)]
pub struct Life {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Life {
    pub fn new(certificate: &Certificate, end: Timestamp) -> Self {
        let signed = certificate.not_before().checked_add(BACKDATE).unwrap_or(end);
        Self { start: signed.min(end), end }
    }

    /// The instant at `fraction`, which lies between 0 and 1.
    pub fn at(self, fraction: f64) -> Timestamp {
        let passed = self.end.duration_since(self.start).mul_f64(fraction);
        self.start.checked_add(passed).unwrap_or(self.end)
    }
}
