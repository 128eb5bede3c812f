//! The next entries of the trail, before they are stored.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    TrailState,
    links::{link, own_event},
};
use crate::{
    pki::{self, SealKey},
    store::{
        Gap, Result,
        entries::{Block, Entries, Event, EventKey},
        format::{self, Covers, Hex, Link, Series},
    },
};

/// So many fit a row that PostgreSQL keeps in its page.
pub const BLOCK_LINKS: usize = 32;
/// The events of a block are no further apart, so that an event's time leads to its block.
pub const BLOCK_SPAN: Duration = Duration::from_secs(1);
pub const ACTOR: &str = "system:audit";

pub struct Extension {
    pub state: TrailState,
    events: Vec<Event>,
    links: Vec<Link>,
}

impl Extension {
    pub fn of(state: TrailState) -> Self {
        Self { state, events: Vec::new(), links: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn append(&mut self, mut link: Link) {
        self.state.head.tree.push(link.hash);
        self.state.head.last = Hex(link.hash);
        link.tag = self.state.tag(self.state.size(), &link);
        self.links.push(link);
    }

    pub fn note(&mut self, event: Event, covers: Covers) {
        self.append(Link { covers, ..link(&event) });
        self.events.push(event);
    }

    pub fn start_series(&mut self, reason: &str, gap: Option<Gap>, now: Timestamp) -> Result<()> {
        let id =
            format!("{:012x}{}", now.as_millisecond().max(0), hex::encode(pki::random::<4>()?));
        let after = self.state.size();
        self.state.head.series.push(Series { id: id.clone(), after });
        self.state.head.gap = gap;
        self.note(own_event(now, ACTOR, "start-series", id, reason.into())?, Covers::Nothing);
        Ok(())
    }

    pub fn finish(self, seal: &SealKey) -> Result<(TrailState, Entries)> {
        let mut last = self.state.size() - self.links.len() as u64;
        let mut blocks = Vec::new();
        let mut rest = &self.links[..];
        while !rest.is_empty() {
            let (count, oldest, newest) = next_block(rest);
            let (links, later) = rest.split_at(count);
            last += count as u64;
            blocks.push(Block { last, oldest, newest, links: format::encode(&links.to_vec())? });
            rest = later;
        }
        let trail_head = Some(self.state.seal(seal)?);
        Ok((self.state, Entries { events: self.events, blocks, trail_head, ..Entries::default() }))
    }
}

/// How many of `links` go into one block, with the keys of its oldest and newest event.
fn next_block(links: &[Link]) -> (usize, EventKey, EventKey) {
    let mut block = (0, EventKey::MAX, EventKey::MIN);
    for key in links.iter().take(BLOCK_LINKS).map(|link| EventKey(link.key)) {
        let (count, oldest, newest) = block;
        let oldest = oldest.min(key);
        let newest = newest.max(key);
        if oldest < newest.earlier_by(BLOCK_SPAN) {
            break;
        }
        block = (count + 1, oldest, newest);
    }
    block
}
