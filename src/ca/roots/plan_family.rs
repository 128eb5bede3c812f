//! What a rotation means for children.

use super::Rotation;
use crate::{
    ca::family::{NAMED, Roster},
    rotation::{Authority, Phase},
};

impl Rotation {
    /// Each child counts as one target.
    pub(super) fn count_children(&mut self, roster: &Roster, next: &Authority) {
        let all = roster.count();
        if all == 0 {
            return;
        }
        let lacking = roster.lacking(next);
        self.targets += all as u32;
        self.confirmed_targets += all.saturating_sub(lacking.len()) as u32;
        if self.phase == Phase::Confirming {
            let named = lacking.iter().take(NAMED);
            self.waiting_for.extend(named.map(|name| format!("the child {name}")));
        }
        let place = self.plan.len().saturating_sub(1);
        let step = format!("Give each child ({all} in all) an intermediate under it, as it asks");
        self.plan.insert(place, step);
    }

    /// After a leak, which may be that of a child.
    pub(super) fn move_children(&mut self, roster: &Roster, leaked: Option<&str>) {
        let others = |is_away| {
            let mut names = roster.names(|child| roster.is_away(child) == is_away);
            names.retain(|name| Some(name.as_str()) != leaked);
            names
        };
        let connected = others(false).len();
        if connected > 0 {
            self.plan.push(format!(
                "Have each connected child ({connected} in all) do the same, with a new intermediate"
            ));
            self.warnings.push(
                "handshakes between clusters fail until both have the new bundle and new leaves"
                    .into(),
            );
        }
        let away = others(true);
        if !away.is_empty() {
            self.warnings.push(format!(
                "children that are away ({} in all) go on trusting the leaked key, and need the new \
                 --parent-fingerprint or --parent-ca-file unless they hold a root that stays: {}",
                away.len(),
                away[..away.len().min(NAMED)].join(", "),
            ));
        }
    }
}
