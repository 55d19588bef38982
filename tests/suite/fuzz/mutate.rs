//! Changes to a tree, and to bytes.

use serde_json::{Value, json};

use crate::support::Random;

/// Small, or too large for any array. Sizes between would only make sound graphs that take long.
const INTEGERS: [i64; 20] = [
    0,
    0,
    1,
    -1,
    -1,
    2,
    -2,
    3,
    4,
    7,
    33,
    -33,
    i32::MAX as i64,
    i32::MIN as i64,
    1 << 32,
    1 << 40,
    1 << 62,
    i64::MAX,
    i64::MAX - 1,
    i64::MIN,
];
const FLOATS: [f64; 8] = [0.0, -1.0, 0.5, 2.0, 1e-30, 1e30, -1e30, 1e300];
const TOKENS: [&str; 16] =
    ["", "-", "1+", "9", "(", "[", "{", "'", "\"", "\\", "$", "é", "\0", "../", "nan", "x"];

/// A value within a tree.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// Its parent's position among the places, and its own among that value's children.
    path: (usize, usize),
    /// The key that it is under, and how many lists lie between. Values of one kind can stand in for each other.
    kind: (&'a str, usize),
    value: &'a Value,
}

/// The root comes first.
fn places(tree: &Value) -> Vec<Place<'_>> {
    let (mut all, mut parent) = (vec![Place { path: (0, 0), kind: ("", 0), value: tree }], 0);
    while let Some(&Place { kind, value, .. }) = all.get(parent) {
        let inner = |child, kind, value| Place { path: (parent, child), kind, value };
        match value {
            Value::Object(entries) => all.extend(
                entries
                    .iter()
                    .enumerate()
                    .map(|(child, (key, value))| inner(child, (key.as_str(), 0), value)),
            ),
            Value::Array(items) => {
                // An array's elements would crowd out all else.
                let step =
                    if items.first().is_some_and(Value::is_number) { 1 + items.len() / 13 * 3 } else { 1 };
                all.extend(
                    (0..items.len())
                        .step_by(step)
                        .map(|child| inner(child, (kind.0, kind.1 + 1), &items[child])),
                );
            }
            _ => {}
        }
        parent += 1;
    }
    all
}

/// Changes one value of `tree`, or all that are like it, perhaps for a part of `donor`.
pub fn tree(tree: &mut Value, donor: &Value, random: &mut Random) {
    let (own, given) = (places(tree), places(donor));
    // A changed number is the least likely to be refused at once.
    let tries = *random.pick(&[1, 8]);
    let picks = Vec::from_iter((0..tries).map(|_| random.below(own.len())));
    let position = *picks.iter().find(|&&position| own[position].value.is_number()).unwrap_or(&picks[0]);
    let place = own[position];
    let alike: Vec<_> = own.iter().chain(&given).filter(|other| other.kind == place.kind).collect();
    let other = random.pick(&alike).value;
    let changed = match place.value {
        _ if random.chance(20) => random.pick(&own).value.clone(),
        _ if random.chance(20) => random.pick(&[json!(null), json!("n"), json!([]), json!({})]).clone(),
        _ if random.chance(5) => other.clone(),
        Value::Number(number) => match number.as_i64() {
            Some(integer) if random.chance(3) => integer.wrapping_add(*random.pick(&[-1, 1])).into(),
            Some(_) => (*random.pick(&INTEGERS)).into(),
            None => (*random.pick(&FLOATS)).into(),
        },
        Value::Bool(flag) => (!flag).into(),
        Value::String(_) if random.chance(4) => {
            random.pick(&TOKENS).repeat(*random.pick(&[1, 2, 70, 3000])).into()
        }
        Value::Array(items) => edit_list(items.clone(), other, random).into(),
        Value::Object(entries) => {
            let (mut entries, further) =
                (entries.clone(), Vec::from_iter(other.as_object().into_iter().flatten()));
            if further.is_empty() || random.chance(2) {
                let (dropped, mut positions) = (random.below(entries.len().max(1)), 0..);
                entries.retain(|_, _| positions.next() != Some(dropped));
            } else {
                let &(key, value) = random.pick(&further);
                entries.insert(key.clone(), value.clone());
            }
            entries.into()
        }
        _ => other.clone(),
    };
    // An extent that changes everywhere still fits.
    let is_everywhere = place.value.is_number() && random.chance(3);
    let is_target = |at: &usize| {
        *at == position || is_everywhere && own[*at].kind == place.kind && own[*at].value == place.value
    };
    let path = |position| {
        let lineage = std::iter::successors(Some(position), |&position: &usize| Some(own[position].path.0));
        Vec::from_iter(lineage.take_while(|&position| position > 0).map(|position| own[position].path.1))
    };
    for steps in Vec::from_iter((0..own.len()).filter(is_target).map(path)) {
        *steps.into_iter().rfold(&mut *tree, |value, child| match value {
            Value::Object(entries) => entries.values_mut().nth(child).unwrap(),
            list => &mut list[child],
        }) = changed.clone();
    }
}

fn edit_list(mut items: Vec<Value>, other: &Value, random: &mut Random) -> Vec<Value> {
    let spare = [&items[..], other.as_array().map_or(&[], Vec::as_slice), &[json!(1)]].concat();
    let [first, second] = [(); 2].map(|()| random.below(items.len().max(1)));
    match random.below(8) {
        0..3 if !items.is_empty() => drop(items.remove(first)),
        3 if !items.is_empty() => items.swap(first, second),
        4 => items.extend(vec![random.pick(&spare).clone(); 33]),
        _ => items.insert(random.below(items.len() + 1), random.pick(&spare).clone()),
    }
    items
}

/// There must be more than eight `bytes`.
pub fn bytes(bytes: &mut Vec<u8>, random: &mut Random) {
    // Headers and directories lie at the ends.
    let near_end = random.below(bytes.len().min(160) - 8);
    let position = *[near_end, bytes.len() - 8 - near_end]
        .get(random.below(4))
        .unwrap_or(&random.below(bytes.len() - 8));
    match random.below(8) {
        0 => bytes.truncate(position),
        1 => drop(bytes.drain(position..position + 1 + random.below(8))),
        2 => {
            let copies = bytes[position..][..1 + random.below(8)].repeat(*random.pick(&[1, 2, 200, 5000]));
            bytes.splice(position..position, copies);
        }
        3..6 => bytes[position] ^= 1 << random.below(8),
        _ => {
            let width = 1 << random.below(4);
            bytes[position..][..width].copy_from_slice(&random.pick(&INTEGERS).to_le_bytes()[..width]);
        }
    }
}

/// The little-endian integers of `width` bytes each in `bytes`, as a list.
pub fn words(bytes: &[u8], width: usize) -> Value {
    let word = |bytes: &[u8]| {
        bytes.iter().rfold(i64::from(bytes[width - 1] as i8 >> 7), |word, &byte| word << 8 | i64::from(byte))
    };
    bytes.chunks_exact(width).map(word).collect()
}

/// The reverse of [`words`]. What is not an integer is left out.
pub fn word_bytes(words: &Value, width: usize) -> Vec<u8> {
    items(words)
        .iter()
        .filter_map(Value::as_i64)
        .flat_map(|word| word.to_le_bytes().into_iter().take(width))
        .collect()
}

/// Whatever has taken the place of a list counts as its one item.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
}
