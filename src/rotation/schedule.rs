use jiff::SignedDuration;

/// The waits of a rotation.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub propagation_delay: SignedDuration,
    pub publish_timeout: SignedDuration,
    pub overlap: SignedDuration,
}

impl Schedule {
    /// The time after a switch over which managed leaves are reissued. It ends well before the
    /// old root can retire.
    pub fn reissue_window(&self) -> SignedDuration {
        self.propagation_delay.min(self.overlap / 2)
    }
}
