//! The configuration on standard input, with the result of the plugin before.

use azcni_cni::{AddResult, Args, Interface, Request, Version, is_interface_name};
use azcni_config::{Endpoint, Endpoints, Ipam, Mode, Network, PoolSource};
use serde_json::Value;

pub fn check(input: &[u8]) {
    let Ok(request) = Request::read(input) else { return };
    assert_eq!(request.bytes(), input);
    // These may refuse. They must not panic.
    let _ = (
        request.version(Version::LATEST),
        request.network(),
        request.wanted_mac(&azcni_cni::Args::default()),
    );
    let _ = (request.wanted_addresses(&Args::default()), request.valid_attachments());
    if let Ok(Some(previous)) = request.previous_result() {
        is_passed_on(&previous);
    }
    let parse =
        |document: &Value| Network::parse(document, Mode::Transparent, &Endpoints::default());
    let network = parse(request.document()).ok();
    if let Some(shouted) = in_upper_case(request.document()) {
        assert_eq!(parse(&shouted).ok(), network, "a key's letter case mattered");
    }
    network.inspect(is_usable);
}

fn is_passed_on(previous: &AddResult) {
    let reread = |version| AddResult::from_json(&previous.to_json(version)).unwrap();
    assert_eq!(reread(Version::LATEST), *previous);
    for version in Version::ALL {
        let older = reread(version);
        assert!(
            older.ips.iter().all(|ip| previous.ips.iter().any(|was| was.address == ip.address))
        );
    }
    // Behind another result, each address must still name its own interface.
    let mut chained = AddResult { interfaces: vec![Interface::default()], ..AddResult::default() };
    chained.extend(previous.clone());
    for (before, after) in previous.ips.iter().zip(&chained.ips) {
        assert_eq!(
            interface_at(&chained, after.interface),
            interface_at(previous, before.interface)
        );
    }
}

fn interface_at(result: &AddResult, index: Option<i64>) -> Option<&Interface> {
    result.interfaces.get(usize::try_from(index?).ok()?)
}

fn is_usable(network: &Network) {
    assert!(network.master.iter().chain(&network.bridge).all(|name| is_interface_name(name)));
    assert!(network.mtu.is_none_or(|mtu| (68..=65535).contains(&mtu)));
    match &network.ipam {
        Ipam::Delegate(name) => assert!(!name.contains('/') && !name.starts_with('.')),
        Ipam::Pool(pool) => {
            assert!(pool.subnet.is_none_or(|subnet| subnet.ip() == subnet.network()));
            assert!(pool.exclude.iter().all(|prefix| prefix.ip() == prefix.network()));
            if let PoolSource::Wireserver(url) = &pool.source {
                assert_eq!(Endpoint::parse("url", &url.to_string()).ok().as_ref(), Some(url));
            }
        }
    }
}

/// `None` where that would merge two keys.
fn in_upper_case(value: &Value) -> Option<Value> {
    let Value::Object(object) = value else { return Some(value.clone()) };
    let shout =
        |(key, value): (&String, _)| Some((key.to_ascii_uppercase(), in_upper_case(value)?));
    let shouted: serde_json::Map<_, _> = object.iter().map(shout).collect::<Option<_>>()?;
    (shouted.len() == object.len()).then(|| shouted.into())
}
