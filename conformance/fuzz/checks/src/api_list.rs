//! The splitter of the API server's lists and watches, against serde's reading of the same bytes.

use azcni_k8s::splitter::{Piece, Splitter};
use serde_json::Value;

pub fn check(input: &[u8]) {
    let mut splitter = Splitter::default();
    let pieces = input.iter().filter_map(|&byte| splitter.push(byte));
    let pieces = Vec::from_iter(pieces.map(|piece| match piece {
        Piece::Item(bytes) => (true, bytes.unwrap()),
        Piece::Document(bytes) => (false, bytes.unwrap()),
    }));
    assert!(pieces.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() <= input.len());

    let mut expected = Vec::new();
    for line in input.trim_ascii_end().split(|&byte| byte == b'\n') {
        let Ok(mut document) = serde_json::from_slice::<Value>(line) else { return };
        // Unless it is written back the same, serde may have dropped a key that comes twice.
        let is_plain = serde_json::to_vec(&document).unwrap() == line;
        let Some(fields) = document.as_object_mut().filter(|_| is_plain) else { return };
        for items in fields.values_mut().filter_map(Value::as_array_mut) {
            let nested = items.drain(..).filter(|item| item.is_object() || item.is_array());
            expected.extend(nested.map(|item| (true, item.to_string().into_bytes())));
        }
        expected.push((false, document.to_string().into_bytes()));
    }
    assert_eq!(pieces, expected);
}
