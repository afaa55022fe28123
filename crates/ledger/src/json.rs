//! The ledger as JSON text.
//!
//! On a full node nearly all of that text is the list of attachments. Even to skip over it would take
//! serde a tenth of an ADD, so the list is cut out of the text, and serde gets the rest.

use std::{io, mem, sync::Arc};

use serde::Deserialize;

use crate::{Attachments, Ledger, Unusable, document::FORMAT};

/// We write the list before any other list or object. A string cannot hold these bare quotes.
const LIST: &str = r#","attachments":["#;

impl Ledger {
    pub fn from_json(bytes: Vec<u8>) -> Result<Self, Unusable> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let damaged = |error: &dyn ToString| Unusable::Damaged(error.to_string());
        let text = Arc::new(String::from_utf8(bytes).map_err(|error| damaged(&error))?);
        match Self::skim(&text).map_or_else(|| serde_json::from_str(&text), Ok) {
            Ok(ledger) if ledger.version != FORMAT => Err(Unusable::UnknownFormat(ledger.version)),
            Ok(ledger) => Ok(ledger),
            Err(error) => Err(match serde_json::from_str(&text) {
                Ok(Header { version }) if version != FORMAT => Unusable::UnknownFormat(version),
                _ => damaged(&error),
            }),
        }
    }

    /// `None` if the text is damaged, or is laid out in another way than ours.
    fn skim(text: &Arc<String>) -> Option<Self> {
        let head = text.split_inclusive('[').next().filter(|head| head.ends_with(LIST))?;
        if head.matches('{').count() > 1 {
            return None;
        }
        let (attachments, end) = Attachments::read(text, head.len())?;
        let rest = serde_json::from_str(&[head, text.get(end..)?].concat()).ok()?;
        Some(Self { attachments, ..rest })
    }

    pub fn write_json(&mut self, to: &mut impl io::Write) -> io::Result<()> {
        let attachments = mem::take(&mut self.attachments);
        let rest = serde_json::to_string(self);
        self.attachments = attachments;
        let rest = rest?;
        let (head, tail) = rest.split_once(LIST).ok_or(io::ErrorKind::InvalidData)?;
        write!(to, "{head}{LIST}")?;
        self.attachments.write(to)?;
        to.write_all(tail.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Attachment, AttachmentId};

    fn record(number: u8, rest: &str) -> String {
        format!(
            r#"{{"network":"azure","container":"c{number}","ifname":"eth0","pod":"a/b","uid":"u{number}","addresses":["10.0.0.{number}/24"],"since":7,"wiring":{{"link":"azv{number}"{rest}}}}}"#
        )
    }

    fn document() -> String {
        let bridged = r#","bridged":true"#;
        let records = [record(1, ""), record(2, bridged), record(3, ""), record(4, bridged)];
        format!(r#"{{"version":1,"bootId":"b","attachments":[{}],"pool":{{}}}}"#, records.join(","))
    }

    fn sampled(ledger: &Ledger) -> Vec<&str> {
        ledger.attachments.samples().map(|known| &*known.id.container).collect()
    }

    #[test]
    fn a_kind_keeps_a_sample_until_its_last_record_has_gone() {
        let mut ledger = Ledger::from_json(document().into()).unwrap();
        for (gone, left) in [("c0", &["c1", "c2"][..]), ("c2", &["c1", "c4"]), ("c4", &["c1"])] {
            ledger.attachments.remove(&AttachmentId::new("azure", gone, "eth0"));
            assert_eq!(sampled(&ledger), left);
        }
    }

    #[test]
    fn what_this_release_writes_is_skimmed() {
        let (mut whole, mut text): (Ledger, _) =
            (serde_json::from_str(&document()).unwrap(), vec![]);
        whole.write_json(&mut text).unwrap();
        assert_eq!(text, serde_json::to_vec(&whole).unwrap());
        assert_eq!(sampled(&Ledger::from_json(text).unwrap()), ["c1", "c2"]);
    }

    #[test]
    fn a_list_inside_another_object_is_not_taken_for_the_ledgers() {
        let inner = format!(r#"{{"a":1,"attachments":[{}]}}"#, record(1, ""));
        let text = format!(r#"{{"version":1,"bootId":"b","pool":{inner},"attachments":[]}}"#);
        assert!(Ledger::from_json(text.into()).unwrap().attachments.is_empty());
    }

    #[test]
    fn a_field_that_is_repeated_after_the_link_is_damage() {
        let twice = record(2, r#"},"uid":"u","x":{"#);
        let once = twice.replace(r#""uid":"u2","#, "");
        let read = |list: &str| {
            let text =
                format!(r#"{{"version":1,"bootId":"b","attachments":[{list}],"pool":{{}}}}"#);
            Ledger::from_json(text.into())
        };
        assert!(read(&once).is_ok() && read(&format!("{once},{twice}")).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]
        #[test]
        fn damage_anywhere_is_judged_as_a_full_decoding_would(
            at in 0..document().len(), cut in 0..3_usize, put in r#"[-+0-9a"\\/,.:{}\[\] \n]{0,2}"#,
        ) {
            let mut text = document();
            text.replace_range(at..(at + cut).min(text.len()), &put);
            let full = serde_json::from_str::<Ledger>(&text).ok().filter(|it| it.version == FORMAT);
            let lazy = Ledger::from_json(text.into()).ok();
            prop_assert_eq!(&lazy, &full);
            let (lazy, full) = (lazy.unwrap_or_default().attachments, full.unwrap_or_default().attachments);
            prop_assert!(lazy.ips().eq(full.iter().flat_map(Attachment::ips)));
            prop_assert!(full.iter().all(|known| lazy.find(&known.id).is_some()));
        }
    }
}
