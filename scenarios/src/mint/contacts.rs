//! The hosts, addresses, mailboxes and phone numbers in a text.
//!
//! The application acts on foreign data: a dispatcher would call a made-up number, or post to a made-up address. So each
//! contact in foreign data is one that the suite wrote, or one that is reserved for examples and belongs to nobody.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use rand::{Rng, RngExt};

/// Reserved by RFC 2606, with every name below them. Validators of mailboxes accept only the first three.
const RESERVED_DOMAINS: [&str; 7] =
    ["example.com", "example.net", "example.org", "example", "invalid", "localhost", "test"];
/// Not in the root zone, but private networks resolve them.
const PRIVATE_DOMAINS: [&str; 6] = ["corp", "internal", "lan", "local", "localdomain", "svc"];
/// Reserved by RFC 5737.
const RESERVED_NETWORKS: [&str; 3] = ["192.0.2.", "198.51.100.", "203.0.113."];
/// Reserved by RFC 3849.
const RESERVED_IPV6: &str = "2001:db8:";
/// No country has this calling code.
const UNASSIGNED_CODE: &str = "999";
/// The longest mailbox. The bound keeps the search linear.
const LONGEST: usize = 320;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A host name, with any mailbox before it and any port after it.
    Name,
    /// An IP address, with any port after it.
    Address,
    Phone,
    /// A text of 10 to 15 digits and nothing else. It is as likely an id as a phone number.
    Digits,
}

#[derive(Clone, Debug)]
pub struct Contact {
    pub kind: Kind,
    pub whole: Range<usize>,
    /// Without the mailbox and the port.
    host: Range<usize>,
}

impl Contact {
    /// The part that minting leaves as it is. Of a name, that is its reserved domain or its last label, and the port.
    pub fn fixed(&self, text: &str) -> Range<usize> {
        let host = &text[self.host.clone()];
        match self.kind {
            Kind::Name => {
                let end = reserved_domain(host).or_else(|| host.rsplit('.').next()).unwrap_or(host);
                self.host.end - end.len()..self.whole.end
            }
            Kind::Address | Kind::Phone => self.whole.clone(),
            Kind::Digits => self.whole.start..self.whole.start,
        }
    }

    pub fn is_reserved(&self, text: &str) -> bool {
        let host = &text[self.host.clone()];
        match self.kind {
            Kind::Name => reserved_domain(host).is_some(),
            Kind::Address => RESERVED_NETWORKS.iter().chain([&RESERVED_IPV6]).any(|start| host.starts_with(start)),
            Kind::Phone | Kind::Digits => {
                let digits = digits_of(host);
                let national =
                    if host.starts_with('+') || digits.len() == 11 { digits.strip_prefix('1') } else { Some(&*digits) };
                national.is_some_and(|national| national.len() == 10 && national[3..].starts_with("55501"))
                    || (digits.len() >= 12 && digits.starts_with(UNASSIGNED_CODE))
            }
        }
    }

    /// A reserved host or number to put in its place.
    fn reserved(&self, rng: &mut impl Rng, text: &str, domain: &str) -> String {
        let host = &text[self.host.clone()];
        match self.kind {
            Kind::Name => format!("{}.{domain}", host.rsplit_once('.').map_or(host, |(labels, _)| labels)),
            Kind::Address if host.contains(':') => ipv6(rng),
            Kind::Address => format!("{}{}", RESERVED_NETWORKS[rng.random_range(0..3)], rng.random_range(1..255)),
            Kind::Phone | Kind::Digits => phone(rng, host),
        }
    }
}

pub fn ipv6(rng: &mut impl Rng) -> String {
    format!("{RESERVED_IPV6}:{:x}:{:x}", rng.random::<u16>(), rng.random::<u16>())
}

/// A number that reaches nobody, laid out as `like` is if it has as many digits. In North America, 555-0100 to 555-0199
/// are kept for fiction in every area.
pub fn phone(rng: &mut impl Rng, like: &str) -> String {
    let (count, is_international) = (digits_of(like).len(), like.starts_with('+'));
    let national = format!(
        "{}{}{}55501{:02}",
        rng.random_range(2..8),
        rng.random_range(0..9),
        rng.random_range(2..10),
        rng.random_range(0..100)
    );
    let digits = match count {
        10 if !is_international => national,
        12.. if !is_international => {
            UNASSIGNED_CODE.chars().chain((3..count).map(|_| char::from(rng.random_range(b'0'..=b'9')))).collect()
        }
        _ => format!("1{national}"),
    };
    if digits.len() != count {
        return format!("+{digits}");
    }
    let mut digits = digits.chars();
    like.chars().filter_map(|c| if c.is_ascii_digit() { digits.next() } else { Some(c) }).collect()
}

/// The contacts in `text` that are neither reserved nor in `written`.
pub fn strangers(text: &str, written: &str) -> Vec<Contact> {
    let mut found = find(text);
    found.retain(|contact| !contact.is_reserved(text));
    if !found.is_empty() {
        let known: std::collections::HashSet<_> = find(written).into_iter().map(|it| &written[it.whole]).collect();
        found.retain(|contact| !known.contains(&text[contact.whole.clone()]));
    }
    found
}

/// `text` with a reserved contact for each one that is not in `written`. `None` if that takes more than `room`
/// characters.
pub fn confined(rng: &mut impl Rng, text: &str, written: &str, room: usize) -> Option<String> {
    let strangers = strangers(text, written);
    if strangers.is_empty() {
        return Some(text.into());
    }
    let with_domain = |domain| replaced(text, &strangers, |contact| contact.reserved(rng, text, domain));
    ["example.com", "test"].into_iter().map(with_domain).find(|text| text.chars().count() <= room)
}

/// `text` with a new reserved host or number for each that minting leaves whole, such as `localhost` or an address.
pub fn with_new_hosts(rng: &mut impl Rng, text: &str) -> String {
    let mut found = find(text);
    found.retain(|contact| contact.fixed(text).start == contact.host.start && contact.kind != Kind::Digits);
    replaced(text, &found, |contact| match contact.kind {
        Kind::Name => format!("{}.example.com", super::text(rng, "", usize::MAX)),
        _ => contact.reserved(rng, text, ""),
    })
}

fn replaced(text: &str, contacts: &[Contact], mut new_host: impl FnMut(&Contact) -> String) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for contact in contacts {
        result.push_str(&text[done..contact.host.start]);
        result.push_str(&new_host(contact));
        done = contact.host.end;
    }
    result + &text[done..]
}

/// The contacts in `text`, in order.
pub fn find(text: &str) -> Vec<Contact> {
    if let Some(kind) = whole_number(text) {
        return vec![Contact { kind, whole: 0..text.len(), host: 0..text.len() }];
    }
    let mut found: Vec<Contact> = vec![];
    if !text.contains(['.', ':', '@', '+', '-']) && !text.contains("localhost") {
        return found;
    }
    for (at, first) in text.char_indices() {
        let is_taken = found.last().is_some_and(|last| at < last.whole.end);
        let starts_a_word = !text[..at].ends_with(char::is_alphanumeric);
        if !is_taken && starts_a_word && (first.is_alphanumeric() || matches!(first, '+' | ':' | '(')) {
            found.extend(contact_at(text, at));
        }
    }
    found
}

/// A number without a calling code is taken for a phone number only if it is the whole text, or is laid out as one.
fn whole_number(text: &str) -> Option<Kind> {
    let is_laid_out = |c: char| c.is_ascii_digit() || " -.()".contains(c);
    let is_number = text.len() <= 24 && text.chars().all(is_laid_out) && (10..=15).contains(&digits_of(text).len());
    let is_something_else = || {
        text.matches('.').count() == 1
            || text.parse::<Ipv4Addr>().is_ok()
            || crate::heuristics::names::looks_like_date(text)
    };
    let kind = if text.bytes().all(|byte| byte.is_ascii_digit()) { Kind::Digits } else { Kind::Phone };
    (is_number && !is_something_else()).then_some(kind)
}

fn contact_at(text: &str, at: usize) -> Option<Contact> {
    let (before, rest) = (&text[..at], &text[at..text.floor_char_boundary(at.saturating_add(LONGEST))]);
    // A URL's login stands where a mailbox would.
    let is_in_url = before.ends_with("://");
    let mailbox = leading(rest, |c| c.is_alphanumeric() || "._+-'%".contains(c) || (is_in_url && c == ':'));
    let host_at = if rest[mailbox.len()..].starts_with('@') { mailbox.len() + 1 } else { 0 };
    // A gateway's mailbox, as in `+15005550006@sms.example.com`, is a mailbox like any other.
    if let Some(number) = phone_in(rest, before).filter(|_| host_at == 0) {
        return Some(Contact { kind: Kind::Phone, whole: at..at + number.len(), host: at..at + number.len() });
    }
    let (kind, host) = host_in(&rest[host_at..], host_at > 0 || is_in_url)?;
    let after = &rest[host_at + host.len()..];
    let port = after.strip_prefix(']').unwrap_or(after).strip_prefix(':').and_then(|port| {
        let digits = leading(port, |c| c.is_alphanumeric());
        digits.parse::<u64>().is_ok().then(|| after.len() - port.len() + digits.len())
    });
    let host = at + host_at..at + host_at + host.len();
    Some(Contact { kind, whole: at..host.end + port.unwrap_or(0), host })
}

fn phone_in<'a>(rest: &'a str, before: &str) -> Option<&'a str> {
    let is_laid_out = |layout: &&str| {
        let fits = |(kind, byte): (u8, u8)| if kind == b'9' { byte.is_ascii_digit() } else { kind == byte };
        let after = rest.get(layout.len()..);
        layout.bytes().zip(rest.bytes()).all(fits) && after.is_some_and(|it| !it.starts_with(char::is_alphanumeric))
    };
    if let Some(layout) = ["999-999-9999", "999.999.9999", "(999) 999-9999"].into_iter().find(is_laid_out) {
        return Some(&rest[..layout.len()]);
    }
    let has_scheme = before.ends_with("tel:") || before.ends_with("sms:");
    let digits = rest.strip_prefix('+').or(has_scheme.then_some(rest))?;
    let number = leading(digits, |c| c.is_ascii_digit() || " -.()".contains(c));
    // What follows a number after a space may be another number.
    let ends = number.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at + 1).take(15);
    let end = ends.skip(6).filter(|end| !digits[*end..].starts_with(char::is_alphanumeric)).last()?;
    Some(&rest[..rest.len() - digits.len() + end])
}

/// The address or host name that `rest` begins with. With `is_surely_host`, any word is one.
fn host_in(rest: &str, is_surely_host: bool) -> Option<(Kind, &str)> {
    let ipv4 = leading(rest, |c| c.is_alphanumeric() || c == '.').trim_end_matches('.');
    let ipv6 = leading(rest, |c| c.is_alphanumeric() || c == '.' || c == ':').trim_end_matches('.');
    if ipv6.len() > 2 && ipv6.parse::<Ipv6Addr>().is_ok() {
        return Some((Kind::Address, ipv6));
    }
    if ipv4.parse::<Ipv4Addr>().is_ok() {
        return Some((Kind::Address, ipv4));
    }
    let name = leading(rest, |c| c.is_alphanumeric() || "._-".contains(c)).trim_end_matches(['.', '_', '-']);
    let is_resolved = |(_, last): (&str, &str)| {
        let last = last.to_lowercase();
        tld::exist(&last) || RESERVED_DOMAINS.contains(&&*last) || PRIVATE_DOMAINS.contains(&&*last)
    };
    let is_host = is_surely_host || name == "localhost" || name.rsplit_once('.').is_some_and(is_resolved);
    (is_host && !name.is_empty()).then_some((Kind::Name, name))
}

fn reserved_domain(host: &str) -> Option<&'static str> {
    let host = host.to_ascii_lowercase();
    let is_below = |domain: &&str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    RESERVED_DOMAINS.into_iter().find(is_below)
}

fn leading(text: &str, is_part: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|c| !is_part(c)).unwrap_or(text.len())]
}

fn digits_of(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contacts_are_found_wherever_they_stand() {
        for (text, expected) in [
            ("http://127.0.0.1:8080/hook/1", &["127.0.0.1:8080"][..]),
            ("redis://me:pw@cache:6379/0", &["me:pw@cache:6379"]),
            ("https://[::1]:443/a", &["::1]:443"]),
            ("Ann <ann.b+x@acme.io>, or +44 20 7946 0000.", &["ann.b+x@acme.io", "+44 20 7946 0000"]),
            ("db.internal and localhost:5432", &["db.internal", "localhost:5432"]),
            ("(500) 555-0006", &["(500) 555-0006"]),
            ("call 415-555-0123 or (415) 555-0124", &["415-555-0123", "(415) 555-0124"]),
            ("tel:5005550006", &["5005550006"]),
            ("10.0.0.0/8", &["10.0.0.0"]),
            ("report.pdf order.created Foo::bar 2024-01-31T10:00:00+02:00 1.5", &[]),
            ("2024-01-31 10", &[]),
            ("1234567.8901", &[]),
        ] {
            assert_eq!(Vec::from_iter(find(text).into_iter().map(|it| &text[it.whole])), expected, "{text}");
        }
    }
}
