use super::*;

const KIND: Resource = Resource::CONFIG_MAP;

fn at(version: &str) -> Arc<Meta> {
    Arc::new(Meta { name: "a".into(), resource_version: version.into(), ..Meta::default() })
}

/// Runs a turn that writes version 2, during which the watch shows `watched`.
fn after_a_write(watched: &[&str]) -> Tracker {
    let mut tracker = Tracker::new(KIND, true);
    tracker.apply(&at("1"), true, Priority::Urgent);
    let turn = tracker.begin(Priority::Urgent).unwrap();
    for version in watched {
        tracker.apply(&at(version), true, Priority::Urgent);
    }
    tracker.depend(&turn.key, KIND, &turn.key, Some("2"));
    tracker.finish(turn, Ok(Outcome::Current), 7, Duration::ZERO);
    tracker
}

#[test]
fn our_own_write_wakes_nobody_whenever_the_watch_shows_it() {
    for watched in [&["2"][..], &["1"], &[]] {
        let mut tracker = after_a_write(watched);
        tracker.apply(&at("2"), true, Priority::Urgent);
        assert!(tracker.begin(Priority::Urgent).is_none());
        assert_eq!(tracker.entries[&Key::cluster("a")].confirmed, Some(7));
    }
}

#[test]
fn a_write_that_follows_ours_before_the_turn_ends_is_not_lost() {
    let mut tracker = after_a_write(&["2", "3"]);
    assert_eq!(tracker.entries[&Key::cluster("a")].confirmed, None);
    assert!(!tracker.begin(Priority::Urgent).unwrap().unchanged);
}

#[test]
fn a_target_that_a_new_list_lacks_is_forgotten() {
    let mut tracker = after_a_write(&[]);
    tracker.begin_list("");
    tracker.end_list("");
    assert_eq!(tracker.forgotten, [Key::cluster("a")]);
}
