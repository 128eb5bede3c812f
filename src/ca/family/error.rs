//! What can go wrong between a parent and a child.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FamilyError {
    #[error("there is no child of that name, and no unexpired intermediate of one")]
    NoSuchChild,
    #[error(
        "this CA follows its parent, so do that there. For a new intermediate now, run `service-ca \
         csr`. To leave the parent, first restart without --parent"
    )]
    FollowsParent,
    #[error("a child can have no children, and a CA that has some cannot become one")]
    Grandchildren,
    #[error("its token does not cover {0}, by which clients reach this CA")]
    LosesName(crate::pki::Name),
    #[error(
        "the parent's root was dropped here: run `service-ca rotate --compromised-subordinate NAME` \
         at the parent, and give this CA a new token and fingerprint"
    )]
    RootDropped,
    #[error("the parent has no intermediate to give: see its status")]
    NothingSigned,
    #[error(
        "another CA uses this token: give each child its own. If this one takes the other's place, \
         it is let in once the parent finds that one away"
    )]
    TokenInUse,
    #[error(
        "the child {child} can still vouch for {domain}. If the keys of its intermediates are \
         destroyed, run `service-ca revoke --requester {child}`, and if not, `service-ca rotate \
         --compromised-subordinate {child}`"
    )]
    DomainInUse { child: String, domain: String },
    #[error(
        "the leaked key of the child {child} can still vouch for {domain}: run `service-ca rotate \
         --compromised-subordinate {child}`"
    )]
    DomainLeaked { child: String, domain: String },
    /// The parent's refusal, or why it was not reached.
    #[error("{0}")]
    Link(String),
    /// It refuses the token, or cannot be verified. Waiting does not mend that.
    #[error("{0}")]
    CutOff(String),
}
