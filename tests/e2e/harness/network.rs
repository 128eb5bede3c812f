//! A network namespace with no route out, for programs that could call home or need low ports.

use std::{env, thread};

use super::{Run, run, tool};

/// An address of the namespace that is not loopback, and so may be dialled for a challenge.
pub const OWN_ADDRESS: &str = "10.99.0.1";

/// Runs the calling test again inside the namespace, where `test` is called.
pub fn in_own_network(test: impl FnOnce()) {
    const MARK: &str = "TEST_HAS_OWN_NETWORK";
    if env::var_os(MARK).is_some() {
        run("ip", &["link", "set", "lo", "up"]);
        run("ip", &["address", "add", OWN_ADDRESS, "dev", "lo"]);
        assert_eq!(run("ip", &["route", "show", "default"]), "");
        return test();
    }
    let mut again = tool("unshare");
    again.args(["--net", "--map-root-user"]).arg(env::current_exe().unwrap()).env(MARK, "1");
    let printed =
        again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).run().ok();
    assert!(printed.contains("1 passed"), "{printed}");
}
