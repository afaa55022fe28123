//! Changes one value of a JSON input. Most changes of bytes would only make it a syntax error.

use fastrand::Rng;
use serde_json::{Value, json};

/// `None` leaves the change to libFuzzer: for an input that is no JSON, and one time in four.
pub fn json(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    if random.u8(..4) == 0 {
        return None;
    }
    // The history and a watch have a document on each line.
    let documents = serde_json::Deserializer::from_slice(input).into_iter::<Value>();
    let mut all = Value::Array(documents.collect::<Result<_, _>>().ok()?);
    let donor = pick(&mut all, random)?.clone();
    change(pick(&mut all, random)?, donor, random);
    Some(all.as_array()?.iter().flat_map(|it| format!("{it}\n").into_bytes()).collect())
}

fn pick<'a>(parent: &'a mut Value, random: &mut Rng) -> Option<&'a mut Value> {
    let child = match parent {
        Value::Array(items) => random.choice(items.iter_mut())?,
        Value::Object(fields) => random.choice(fields.values_mut())?,
        _ => return None,
    };
    let has_children = child.get(0).is_some() || child.as_object().is_some_and(|it| !it.is_empty());
    if has_children && random.u8(..8) > 0 { pick(child, random) } else { Some(child) }
}

fn change(value: &mut Value, donor: Value, random: &mut Rng) {
    match value {
        _ if random.u8(..8) == 0 => *value = donor,
        _ if random.u8(..16) == 0 => *value = Value::Null,
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(_) => {
            let edge = u64::MAX >> random.u32(..64);
            let numbers = [json!(edge), json!(edge.wrapping_add(1)), json!(random.i64(-1..100))];
            *value = random.choice(numbers).unwrap();
        }
        Value::String(text) if !text.is_empty() && random.u8(..32) == 0 => {
            *text = text.chars().cycle().take(random.usize(..3000)).collect();
        }
        Value::String(text) => {
            let (mut bytes, size) = (text.clone().into_bytes(), text.len());
            bytes.resize(size + 16, 0);
            let size = libfuzzer_sys::fuzzer_mutate(&mut bytes, size, size + 16);
            *text = String::from_utf8_lossy(&bytes[..size]).into();
        }
        Value::Array(items) if !items.is_empty() => {
            let at = random.usize(..items.len());
            if random.bool() { items.push(items[at].clone()) } else { drop(items.remove(at)) }
        }
        Value::Object(fields) => fields.retain(|_, _| random.u8(..4) > 0),
        _ => *value = donor,
    }
}
