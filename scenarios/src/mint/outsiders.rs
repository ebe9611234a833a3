//! For the property tests of minting: texts with contacts in them, and a judge that shares no code with the product's.

use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use regex_lite::Regex;

/// A text as a suite might write it. `id` is one that it also uses elsewhere.
pub fn text_with_a_contact(rng: &mut impl Rng, id: &str) -> String {
    let number = rng.random_range(10..99);
    let hosts = [
        "127.0.0.1".into(),
        format!("10.1.2.{number}"),
        "[::1]".into(),
        "localhost".into(),
        "example.com".into(),
        "api.acme.com".into(),
        format!("{id}.acme.io"),
        format!("{id}.example.org"),
    ];
    let host = hosts.choose(rng).unwrap();
    let name = hosts[3..].choose(rng).unwrap();
    let contacts = [
        format!("http://{host}:8080/hook/{id}"),
        format!("https://{host}"),
        format!("amqp://guest:{id}@{name}:5672/"),
        format!("{host}:9092"),
        host.trim_matches(['[', ']']).into(),
        format!("{id}@{name}"),
        format!("test.user+{number}@{name}"),
        format!("+150055500{number}"),
        format!("+44 20 7946 00{number}"),
        format!("tel:+150055500{number}"),
    ];
    let contact = contacts.choose(rng).unwrap();
    let alone = [format!("150055500{number}"), format!("(500) 555-00{number}"), format!("49151123456{number}")];
    match rng.random_range(0..8) {
        0 => alone.choose(rng).unwrap().clone(),
        1 => format!("order {id} for <{contact}>, thanks"),
        2 => format!("{contact}, {}", contacts.choose(rng).unwrap()),
        _ => contact.clone(),
    }
}

/// The hosts, addresses, mailboxes and numbers in `minted` that are not reserved, and that are in none of `written`.
pub fn outsiders(minted: &str, written: &[String]) -> Vec<String> {
    static CONTACT: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"([\w-]+\.)+(com|org|net|io|test|[a-z]{2})\b(:\d+)?";
        let mailbox = r"[\w.+-]+@[\w.-]*\w";
        let ipv4 = r"\b\d{1,3}(\.\d{1,3}){3}\b(:\d+)?";
        let phone = r"\+\d[\d ]{5,}\d\b|^\(?\d[\d() -]{8,16}\d$";
        Regex::new(&[r"://(\S*@)?[\w.:\[\]-]*[\w\]]", mailbox, name, ipv4, r"[0-9a-f:]*::[0-9a-f:]+", phone].join("|"))
            .unwrap()
    });
    static RESERVED: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(^|[.@/])(example\.(com|org|net)|test|localhost)(:\d+)?$";
        let address = r"(^|/)(192\.0\.2|198\.51\.100|203\.0\.113)\.\d+|2001:db8:";
        Regex::new(&[name, address, r"^\+?1?\(?\d{3}\)? ?555-?01\d\d$", r"^999\d{9,}$"].join("|")).unwrap()
    });
    let found = CONTACT.find_iter(minted).map(|found| found.as_str());
    let is_outside = |it: &&str| !RESERVED.is_match(it) && !written.iter().any(|text| text.contains(it));
    found.filter(is_outside).map(String::from).collect()
}

#[test]
fn the_judge_knows_an_outsider() {
    let written = ["http://127.0.0.1:8080/a".to_string()];
    for text in
        ["http://127.0.0.1:8081/a", "x@gmail.com", "a.acme.io", "8.8.8.8", "+15005550007", "5005550007", "2a00::1"]
    {
        assert_eq!(outsiders(text, &written).len(), 1, "{text}");
    }
    assert_eq!(outsiders("http://127.0.0.1:8080/b x@a.example.com +12125550142", &written), [""; 0]);
}
