//! The history of leases, as `azcnictl who` reads it, and the feed, as the agent does.

use std::{fs, net::IpAddr};

use azcni_ctl::parsers::moment::show_exactly;
use azcni_ledger::{
    feed::Feed,
    history::{HistoryFile, Timeline},
};

pub fn check(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let file = HistoryFile::new(folder.path());
    fs::write(file.path(0), input).unwrap();
    let mut timeline = Timeline::new(IpAddr::from([10, 0, 0, 5]));
    file.read(|entry| timeline.push(crate::survives_a_rewrite(entry))).unwrap();
    let mut earlier = timeline.leases.iter().rev().skip(1);
    assert!(earlier.all(|lease| lease.end.is_some()), "two pods have the address");

    timeline.finish_without_ledger(&[]);
    for lease in &timeline.leases {
        let (until, _) = lease.end.expect("the kernel shows no pod");
        // Any time can be shown.
        let _ = [lease.from, until].map(show_exactly);
    }

    // Each line reaches the agent once, however the file ends.
    fs::create_dir(folder.path().join("feed")).unwrap();
    fs::write(folder.path().join("feed/lines"), input).unwrap();
    let reader = || Feed::within(folder.path().into()).reader();
    reader().poll(|item| drop(crate::survives_a_rewrite(item))).unwrap();
    let mut again = Vec::new();
    reader().poll(|item| again.push(item)).unwrap();
    assert_eq!(again, []);
}
