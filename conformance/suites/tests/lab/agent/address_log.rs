//! The log names each address that comes or goes.

use azcni_emulator::Fault;

use super::*;

/// The addresses in the lines that have these words, in order.
fn named(agent: &Agent, words: &str) -> Vec<Ipv4Addr> {
    let log = agent.log();
    let lines = log.lines().filter(|line| line.contains(&format!("INFO {words} ")));
    let lists = lines.flat_map(|line| line.rsplit_once(": ").unwrap().1.split(", "));
    let mut addresses: Vec<_> = lists.map(|address| address.parse().unwrap()).collect();
    addresses.sort();
    addresses
}

#[test]
fn the_log_names_what_was_claimed_found_released_and_taken_away() {
    in_quick_lab(|lab| {
        let node = lab.node(0);
        // The claim is carried out all the same.
        node.azure.inject_times(1, Op::Write, Fault::DropReply);
        let first = start(&node, "--warm 2 --first-claim 6");
        settles_at(&node, 6);
        until("the claim was logged", || !named(&first, "claimed").is_empty());
        let claimed = held(&node);
        assert_eq!(named(&first, "claimed"), claimed);
        first.kill();

        let second = start(&node, SHRINKING);
        settles_at(&node, 2);
        until("the release was logged", || !named(&second, "released").is_empty());
        let kept = held(&node);
        let released = Vec::from_iter(claimed.iter().copied().filter(|it| !kept.contains(it)));
        assert_eq!(named(&second, "already holds"), claimed);
        assert_eq!((named(&second, "released"), named(&second, "claimed")), (released, vec![]));

        node.azure.other_writer().wipe(kept[0]);
        until("the loss was logged", || named(&second, "another writer removed") == [kept[0]]);
        assert_eq!(named(&second, "released").len(), 4);
    });
}
