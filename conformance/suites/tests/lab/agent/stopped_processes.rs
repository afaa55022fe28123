//! A process that is stopped while it holds a lock is named, and holds up only what it must.

use std::fs;
use std::process::Stdio;

use azcni_emulator::Fault;
use azcni_lab::{Host, Running};
use nix::sys::signal::Signal;

use super::kubernetes::{join, serve_node};
use super::lost_addresses::{hears_its_node, serve};
use super::*;
use crate::harness::commands::{self, doctor};
use crate::harness::locks::{DATA_PATH, STEPPING, hold, is_held, signal, stop, stop_when};
use crate::harness::network::{Network, in_modes};

/// Starts an ADD, and stops it once its pod has a link.
fn stuck_add(network: &Network, pod: &Pod) -> Running {
    let add = network.call("ADD", pod).under(STEPPING).start();
    stop_when(pod.node(), add.pid(), || pod.read("/proc/thread-self/net/dev").contains("eth0"));
    add
}

fn has_route(node: &Node, address: Ipv4Addr) -> bool {
    !node.list(&format!("route show {address}")).is_empty()
}

in_modes!(a_stopped_add_is_named_and_other_pods_are_repaired: transparent, bridge);
fn a_stopped_add_is_named_and_other_pods_are_repaired(lab: &Lab, network: &Network) {
    let node = lab.node(4);
    commands::install(&node, &format!("--mode {}", network.mode()));
    let (bystander, address) = network.start(&node, "bystander");
    let api = serve_node(&node, &[]);
    let agent = join(&node, "--pool static", &[]);
    agent.wait_until_ready();
    let pod = node.pod("stuck");
    let add = stuck_add(network, &pod);
    let name = format!("process {} (azcni)", add.pid());

    node.ip(&format!("route del {address}"));
    until("the route was back", || has_route(&node, address));
    let (later, _) = network.start(&node, "later");
    let condition = || api.objects("nodes")[0]["status"]["conditions"][0].clone();
    until("the Node named it", || condition()["reason"] == "ProcessStuck");
    mentions(condition()["message"].as_str().unwrap(), &[&name]);
    let finding = doctor(&node).finding("processes", "fault", &name);

    node.feed("sh", finding["remedy"].as_str().unwrap());
    assert!(!add.finish().status.success());
    network.del(&pod);
    until("the Node was healthy again", || condition()["status"] == "True");
    doctor(&node).finding("processes", "ok", "none");
    audit(&node, &[bystander, later]);
}

#[test]
fn without_an_agent_doctor_reports_the_damage_beside_a_stopped_add() {
    sealed(|lab| {
        let (node, network) = (lab.node(2), Network::new("transparent"));
        commands::install(&node, "");
        let (_bystander, address) = network.start(&node, "bystander");
        let pod = node.pod("stuck");
        let add = stuck_add(&network, &pod);
        node.ip(&format!("route del {address}"));
        doctor(&node).finding("ledger", "fault", &format!("lacks route {address}"));
        assert_eq!(commands::ctl(&node, "repair").code, 0);
        assert!(has_route(&node, address));

        signal(add.pid(), Signal::SIGCONT);
        assert!(node.pings(add.finish().address()));
    });
}

#[test]
fn a_stopped_call_keeps_no_pod_from_being_cut_off() {
    in_quick_lab(|lab| {
        in_parallel(["ADD", "CHECK"], |verb| {
            let node = boot(lab, Kind::Uniform);
            let _agent = start_warm(&node);
            let pods = ["a", "b", "c"].map(|name| serve(&node, name));
            let name = format!("link {}", pods[0].0.host_link_name());
            let call = pods[0].0.call(verb).under(STEPPING).start();
            stop_when(&node, call.pid(), || is_held(&node, &name));

            doctor(&node).finding("processes", "fault", &format!("process {} ", call.pid()));
            // A new claim could get the very same addresses, which would end the cut.
            node.azure.inject(Op::Write, Fault::Answer(503, Vec::new()));
            node.azure.other_writer().wipe_all();
            for (pod, address) in &pods {
                until("the pod was cut off", || !hears_its_node(pod, *address));
            }
            signal(call.pid(), Signal::SIGKILL);
            assert!(!call.finish().status.success());
        });
    });
}

in_modes!(a_stopped_repair_fails_no_del: transparent, bridge);
fn a_stopped_repair_fails_no_del(lab: &Lab, network: &Network) {
    let node = lab.node(2);
    let [(gone, first), (living, second)] =
        ["gone", "living"].map(|name| network.start(&node, name));
    node.run("nft flush ruleset");
    let mut command = node.command("sh");
    command.args(["-c", &format!("exec {STEPPING} /run/lab/product/azcnictl repair")]);
    let mut repair = node.enter(|| command.stdout(Stdio::null()).spawn()).unwrap();
    stop_when(&node, repair.id(), || is_held(&node, DATA_PATH));

    gone.destroy();
    azcni_lab::all_at_once([&gone, &living].map(|pod| network.call("DEL", pod)))
        .iter()
        .for_each(|reply| reply.silent());
    assert_eq!(living.link("eth0"), None);

    signal(repair.id(), Signal::SIGCONT);
    repair.wait().unwrap();
    // A DEL's clean-up outlives it with the address's lock, and an ADD waits only 5 s for that.
    until("both clean-ups had ended", || {
        [first, second].iter().all(|address| !is_held(&node, &format!("address {address}")))
    });
    let next = ["one", "two"].map(|name| network.start(&node, name).0);
    audit(&node, &next);
}

#[test]
fn a_stopped_installer_is_named_by_the_add_that_it_holds_up() {
    sealed(|lab| {
        let (node, network) = (lab.node(2), Network::new("bridge"));
        let (first, _) = network.start(&node, "first");
        let (bin, conf) = (commands::BIN, commands::CONF);
        let flags = format!("--once --mode bridge --bin-dir {bin} --conf-dir {conf}");
        let mut command = node.command("sh");
        command.args(["-c", &format!("exec {STEPPING} /run/lab/product/azcni-install {flags}")]);
        command.env("AZCNI_HOST_ROOT", "/run/host").stdout(Stdio::null()).stderr(Stdio::null());
        let mut installer = node.enter(|| command.spawn()).unwrap();
        stop_when(&node, installer.id(), || is_held(&node, DATA_PATH));

        let (pod, name) =
            (node.pod("second"), format!("process {} (azcni-install)", installer.id()));
        network.call("ADD", &pod).run().error(11, &[&name, "data path"]);
        doctor(&node).finding("processes", "fault", &name);

        signal(installer.id(), Signal::SIGCONT);
        assert!(installer.wait().unwrap().success());
        network.add(&pod);
        audit(&node, &[first, pod]);
    });
}

#[test]
fn a_stopped_agent_is_named_and_does_not_keep_the_pool_empty() {
    in_quick_lab(|lab| {
        let claiming = "--warm 2 --first-claim 2 --max-pods 2";
        let kinds = [Kind::Standalone, Kind::Standalone, Kind::Uniform];
        in_parallel(
            ["--pool static", claiming, claiming].into_iter().zip(kinds),
            |(flags, kind)| {
                let node = lab.node_with(Spec { kind, secondaries: 2, ..Spec::default() });
                let agent = start(&node, flags);
                settles_at(&node, 2);
                let mut pods = fill(&node);
                // Between two turns, when it holds no lock but its own.
                let ledger = node.enter(|| fs::File::open("/run/azcni/ledger.lock")).unwrap();
                ledger.lock().unwrap();
                stop(agent.pid());
                drop(ledger);

                let (pod, name) =
                    (node.pod("late"), format!("process {} (azcni-agent)", agent.pid()));
                pod.call("ADD").run().error(11, &[&name]);
                doctor(&node).finding("processes", "fault", &name);
                let gained = node.claim();
                assert_eq!(add_with_retries(&pod), gained);

                signal(agent.pid(), Signal::SIGCONT);
                wait_for_polls(&node, 5);
                settles_at(&node, 3);
                assert!(hears_its_node(&pod, gained));
                assert!(!agent.log().contains("cut off"), "{}", agent.log());
                pods.push(pod);
                audit(&node, &pods);
            },
        );
    });
}

#[test]
fn an_agent_that_is_held_up_waits_once_and_gains_no_threads() {
    sealed(|lab| {
        let node = lab.node(1);
        let (_pod, address) = serve(&node, "web");
        let agent = start(&node, "--pool static");
        agent.wait_until_ready();
        let threads = || fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().count();
        let (before, turn) = (threads(), hold(&node, DATA_PATH));
        node.run("nft flush ruleset");
        let failures = || agent.metric(r#"azcni_repair_failures_total{kind="table"}"#);
        until("it had tried several times", || failures() >= Some(6.0));
        // A wait for another lock has a thread for a moment. One that waits for this lock never ends.
        until("only one thread was waiting", || threads() <= before + 1);

        node.ip(&format!("route del {address}"));
        until("the route was back", || has_route(&node, address));
        drop(turn);
    });
}

#[test]
fn another_program_that_holds_the_ledgers_lock_is_named() {
    sealed(|lab| {
        let node = lab.node(1);
        let _pod = serve(&node, "web");
        let lock = node.enter(|| fs::File::open("/run/azcni/ledger.lock")).unwrap();
        lock.lock().unwrap();
        doctor(&node).finding("processes", "fault", &format!("process {} ", std::process::id()));
    });
}
