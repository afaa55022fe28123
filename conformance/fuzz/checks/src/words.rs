//! Short texts: the arguments of `azcnictl`, a `providerID`, `NO_PROXY`, a URL's password and
//! a line of a log or of a plugin's version.

use azcni_azure::{ResourceGroup, VmId};
use azcni_ctl::parsers::{
    LogLine, last_entry,
    moment::{Moment, show, show_exactly},
    protocol::Target,
    question::{Party, Port},
    scrub,
};
use azcni_hostfs::probe::release_in;
use azcni_io::text::{safe_json, short_line};
use azcni_ledger::history::UnixMillis;

const NOW: UnixMillis = UnixMillis(1_800_000_000_123);

pub fn check(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input.strip_suffix(b"\n").unwrap_or(input));
    if let Ok(moment) = Moment::parse_at(text, NOW) {
        // A time that `who` prints finds what it was printed for.
        for shown in [show(moment.first), show_exactly(moment.first)] {
            let again = Moment::parse_at(&shown, NOW).unwrap();
            assert!((again.first..=again.last).contains(&moment.first), "{shown}");
        }
    }
    if let Some(vm) = VmId::from_provider_id(text) {
        is_a_plain_path(&vm.to_string());
        assert_eq!(VmId::from_provider_id(&format!("azure://{vm}")), Some(vm));
    }
    if let Ok(group) = text.parse::<ResourceGroup>() {
        is_a_plain_path(&group.to_string());
        assert_eq!(group.to_string().parse(), Ok(group));
    }
    if let Ok(Party::Pod { namespace, name }) = text.parse() {
        is_a_plain_path(&format!("{namespace}/{name}"));
    }
    assert!(!matches!(text.parse(), Ok(Port::Number(_, 0))));
    assert!(text.parse::<Target>().is_err() || !text.contains(['$', ' ']));
    // A support bundle shows no password of a URL, whatever that holds.
    let url = format!("https://user:{}@proxy:3128", text.replace(' ', "%20"));
    assert_eq!(scrub(&url, &[]), "https://(withheld)@proxy:3128");
    if let Some(release @ (major, minor, patch)) = release_in(text) {
        assert_eq!(release_in(&format!("CNI a plugin v{major}.{minor}.{patch}")), Some(release));
    }
    let (_, message) = last_entry(text);
    assert!(text.trim().ends_with(message) && !message.contains('\n'));
    // These must not panic.
    let _ = (LogLine::parse("step", text), azcni_https::proxy::exemptions(&|_| Some(text.into())));

    for most in [15, 16] {
        crate::is_a_short_line(&short_line(text, most), most);
    }
    let escaped = safe_json(&serde_json::to_string(text).unwrap());
    assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
}

/// It goes into a request that bears our token.
fn is_a_plain_path(path: &str) {
    assert!(
        !path.contains(|it: char| it.is_whitespace() || it.is_control() || "?#%\\".contains(it))
    );
    assert!(!path.contains("//") && !path.split('/').any(|part| [".", ".."].contains(&part)));
}
