//! tests/suites/python/test_formats.py has real Avro and protobuf libraries read the results.

use cotenant_proxy::kafka::varint::{put_varint, take_varint};
use proptest::prelude::*;
use rand::SeedableRng;
use serde_json::{Value, json};

use super::*;
use crate::mint::outsiders::{outsiders, text_with_a_contact};

const ID: &str = "0b1f6c52-8d0e-4c7b-9a55-3c2d7e41f9aa";

fn minted(key: Option<&[u8]>, value: &[u8], named: &[&str]) -> Option<Record> {
    let headers =
        vec![("trace".into(), Some(format!("00-{ID}-01").into())), ("content-type".into(), Some("json".into()))];
    let template = Record { key: key.map(Bytes::copy_from_slice), value: Some(Bytes::copy_from_slice(value)), headers };
    let named: Vec<_> = named.iter().map(ToString::to_string).collect();
    remint(&template, Hints { named: &named, ..Hints::default() }, &mut ChaCha8Rng::seed_from_u64(1))
        .map(|reminted| reminted.record)
}

fn text(bytes: &Option<Bytes>) -> &str {
    str::from_utf8(bytes.as_ref().unwrap()).unwrap()
}

#[test]
fn one_identity_gets_one_replacement_everywhere() {
    let record =
        minted(Some(format!("order-{ID}").as_bytes()), json!({"orderId": ID}).to_string().as_bytes(), &[]).unwrap();
    let id = text(&record.key).strip_prefix("order-").unwrap();
    assert!(mint::is_uuid(id) && id != ID);
    assert_eq!(text(&record.value), json!({"orderId": id}).to_string());
    assert_eq!((text(&record.headers[0].1), text(&record.headers[1].1)), (&*format!("00-{id}-01"), "json"));
}

#[test]
fn a_framed_key_keeps_its_framing_whatever_its_length() {
    const FRAMING: &[u8] = b"\0\0\0\0\x07";
    let new_key = |body: &[u8]| minted(Some(&[FRAMING, body].concat()), b"{}", &[]).unwrap().key.unwrap();
    let number = new_key(b"\x80\x89\x0f");
    assert!(
        matches!(number.strip_prefix(FRAMING), Some(new @ [128..=255, 128..=255, 0..128]) if new != b"\x80\x89\x0f")
    );
    let text = new_key(b"\x14ORD-482913");
    assert!(text.strip_prefix(FRAMING).is_some_and(|new| avro::is_only_strings(new) && new != b"\x14ORD-482913"));
}

#[test]
fn a_key_whose_schema_is_in_a_header_stays_an_avro_string() {
    let key = format!("H{ID}");
    let headers = vec![("__key_schema_id".into(), Some("1".into()))];
    let template = Record { key: Some(key.clone().into()), value: None, headers };
    let record = remint(&template, Hints::default(), &mut ChaCha8Rng::seed_from_u64(1)).unwrap().record;
    assert!(text(&record.key) != key && text(&record.key).strip_prefix('H').is_some_and(mint::is_uuid));
}

#[test]
fn protobuf_with_a_oneof_written_last_keeps_the_keys_id() {
    let message = |id: &str| [b"\x0a\x24", id.as_bytes(), b"\x18\x01\x12\x02ok"].concat();
    let record = minted(Some(ID.as_bytes()), &message(ID), &[]).unwrap();
    assert!(text(&record.key) != ID && record.value.as_deref() == Some(&message(text(&record.key))[..]));
}

#[test]
fn json_keeps_all_but_its_identities() {
    let original = json!({"id": 7, "qty": 7, "name": "OrderPlaced", "at": "2024-05-01T10:00:00.123456789Z", "ms": "1714557600000",
        "note": "for alice", "buyer": {"nick": "alice"}, "price": 1.50});
    let record = minted(Some(b"7"), original.to_string().as_bytes(), &["buyer.nick"]).unwrap();
    let new: Value = serde_json::from_str(text(&record.value)).unwrap();
    let changed: Vec<_> = original
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, value)| new[name] != **value)
        .map(|(name, _)| name)
        .collect();
    assert_eq!(changed, ["id", "note", "buyer"]);
    assert_eq!(new["id"].to_string(), text(&record.key));
}

#[test]
fn text_changes_its_ids_or_else_all_of_it() {
    assert!(text(&minted(None, format!("CREATED,{ID},3").as_bytes(), &[]).unwrap().value).starts_with("CREATED,"));
    assert!(!text(&minted(None, b"hello world", &[]).unwrap().value).contains("hello"));
}

#[test]
fn beside_a_key_a_bare_state_or_amount_is_kept() {
    for value in ["PAID", "12"] {
        assert_eq!(text(&minted(Some(b"order-1"), value.as_bytes(), &[]).unwrap().value), value);
    }
}

#[test]
fn a_binary_key_stays_the_same_size() {
    for key in [&42i32.to_be_bytes()[..], &42i64.to_be_bytes(), &[0xab; 16]] {
        let new = minted(Some(key), b"{}", &[]).unwrap().key.unwrap();
        assert!(new.len() == key.len() && new != key);
    }
}

#[test]
fn confluent_framing_is_kept() {
    let framed = [b"\0\0\0\0\x07\x48", ID.as_bytes(), b"\x06"].concat();
    let new = minted(None, &framed, &[]).unwrap().value.unwrap();
    assert!(new.starts_with(&framed[..6]) && new.ends_with(b"\x06") && new.len() == framed.len() && new != framed);
}

#[test]
fn a_record_without_an_identity_is_not_cloned() {
    for value in [&br#"{"kind": "tick"}"#[..], b"\x08\x01\x10\x02", b"\xff\xfe\x00"] {
        assert_eq!(minted(None, value, &[]), None);
    }
    assert!(
        minted(None, b"\x08\x01\x10\x02", &["2"])
            .is_some_and(|record| record.value.unwrap().starts_with(b"\x08\x01\x10"))
    );
}

proptest! {
    #[test]
    fn whatever_is_minted_differs_from_its_template(key in prop::option::of(prop::collection::vec(any::<u8>(), 0..20)), value in "[ -~é\\x00-\\x12]{0,60}") {
        if let Some(record) = minted(key.as_deref(), value.as_bytes(), &[]) {
            prop_assert!(record.key.as_deref() != key.as_deref() || record.value.unwrap() != value);
        }
    }
}

#[test]
fn no_record_names_an_outside_party() {
    type Format = (fn(&[String]) -> Vec<u8>, fn(&[u8]) -> Vec<String>);
    /// Each text behind its length, and behind its tag if `is_protobuf`. Avro doubles the length.
    fn encode(texts: &[String], is_protobuf: bool) -> Vec<u8> {
        let mut bytes = if is_protobuf { vec![] } else { vec![0, 0, 0, 0, 7] };
        for (text, field) in texts.iter().zip(1..) {
            bytes.extend(is_protobuf.then_some(field << 3 | 2));
            put_varint(&mut bytes, (text.len() << usize::from(!is_protobuf)) as u64);
            bytes.extend(text.bytes());
            // With fields that are no strings, Avro's strings have to be guessed.
            bytes.extend((!is_protobuf && texts[0].len().is_multiple_of(2)).then_some(0));
        }
        bytes
    }
    fn decode(bytes: &[u8], is_protobuf: bool) -> Vec<String> {
        let mut rest = &bytes[if is_protobuf { 0 } else { 5 }..];
        let text = || {
            rest.split_off(..usize::from(is_protobuf))?;
            let length = take_varint(&mut rest)? as usize >> usize::from(!is_protobuf);
            Some(String::from_utf8(rest.split_off(..length)?.into()).unwrap())
        };
        std::iter::from_fn(text).filter(|text| !text.is_empty()).collect()
    }
    let formats: [Format; 4] = [
        (|texts| texts.join("\n").into(), |bytes| str::from_utf8(bytes).unwrap().lines().map(String::from).collect()),
        (
            |texts| json!({"id": texts[0], "email": texts[1], "note": texts[2]}).to_string().into(),
            |bytes| str::from_utf8(bytes).unwrap().split('"').skip(3).step_by(4).map(String::from).collect(),
        ),
        (|texts| encode(texts, false), |bytes| decode(bytes, false)),
        (|texts| encode(texts, true), |bytes| decode(bytes, true)),
    ];
    let mut minted_some = 0;
    for seed in 0..1000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let id = ["3fa9c2d1", "acme", "8080"][seed as usize % 3];
        let written: Vec<_> = (0..5).map(|_| text_with_a_contact(rng, id)).collect();
        let (encode, decode) = formats[seed as usize % 4];
        let key = if seed % 5 == 0 { written[3].clone() } else { id.into() };
        let headers = vec![("reply-to-id".into(), Some(written[4].clone().into()))];
        let template = Record { key: Some(key.into()), value: Some(encode(&written[..3]).into()), headers };
        let Some(Reminted { record, .. }) = remint(&template, Hints::default(), rng) else { continue };
        let values = decode(record.value.as_ref().unwrap());
        assert_eq!(values.len(), 3, "seed {seed}: {record:?} from {template:?}");
        // In plain text, only the whole is a value.
        let values = if seed % 4 == 0 { vec![values.join("\n")] } else { values };
        for text in values.iter().map(String::as_str).chain([text(&record.key), text(&record.headers[0].1)]) {
            assert_eq!(outsiders(text, &written), [""; 0], "seed {seed}: {text} from {written:?}");
        }
        minted_some += 1;
    }
    assert!(minted_some > 900, "{minted_some}");
}
