//! Recognises passwords, tokens and keys in a command or a setting, by the text ahead of them.

use std::sync::LazyLock;

use cotenant_scenarios::patterns::regex;
use regex_lite::Regex;

/// A name that ends in one of these, however it is spelt, is that of a password.
const PASSWORD_ENDS: [&str; 8] =
    ["password", "passwd", "passphrase", "sshpass", "pgpass", "requirepass", "storepass", "keypass"];
/// These are too short to count unless they are the name's whole last word.
const PASSWORD_WORDS: [&str; 3] = ["pass", "pwd", "pw"];
const TOKEN_ENDS: [&str; 8] =
    ["secret", "token", "apikey", "accesskey", "secretkey", "privatekey", "secretkeybase", "masterkey"];
/// With one of these words in a name, the value decides: `SORT_KEY` is no secret, and `STRIPE_KEY` is.
const DOUBTFUL_WORDS: [&str; 12] = [
    "key",
    "keys",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "secret",
    "token",
    "password",
    "sig",
    "signature",
    "salt",
];
const SWITCHES: [&str; 8] = ["true", "false", "yes", "no", "on", "off", "none", "null"];

/// `NAME=`, `"name": ` or `--name `.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"([\w.-]+)(?:[\\'"]*[ \t]*=[ \t]*|[\\'"]+:[ \t]*|(:)[ \t]+)|(?:^|\s)(--?\w[\w.-]*)[ \t]"#)
});
/// What else comes right before a password: SQL, a header, and the short options of some clients.
static LEAD: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r#"(?i:\b(?:password|identified by)\s+E?)([\\'"]|\$\w*\$)|\b(?:Bearer|Authorization: \w+) +"#,
        r"|\bredis-cli\b[^;&|]*? -a +|\b(?:sshpass|mongosh|docker login)\b[^;&|]*? -p +",
        r#"|\b(?:mysql\w*|mariadb)\b[^;&|]*? -p|\bcurl\b[^;&|]*? (?:-u|--user) +['"]?[\w.@-]*:"#
    ))
});
/// A user and a password. One with a slash must not start as a port does.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| regex(r"://([^\s/:?]*)(?::([^\s/]*|[^\s\d/][^\s@]*))?@"));
/// In dollar quotes, in quotes that are escaped or nested for a shell, in plain quotes, or bare.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r#"^(?:\$\w*\$([^$]+)\$\w*\$|(?:\\['"]|['"][\\'"]+)[\\'"]*([^\s\\'";&][^\\'"]*)"#,
        r#"|'((?:[^']|''[^\s'])+)'|"((?:[^"\\]|\\.)+)"|((?:[^\s\\'";&]|\\[^'"])+))"#
    ))
});
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\$\{?([A-Za-z_]\w*)(?:\}|$)|\$[({]|`)"));

#[derive(Debug, PartialEq)]
pub struct Credential<'a> {
    /// The text just ahead of it, which marks it as a credential even if it is short or a common word.
    pub lead: &'a str,
    pub value: &'a str,
}

impl Credential<'_> {
    /// If a shell would put the value there, the variable that it takes it from. That is empty for a command.
    pub fn variable(&self) -> Option<&str> {
        REFERENCE.captures(self.value).map(|found| found.get(1).map_or("", |name| name.as_str()))
    }
}

pub fn credentials_in(text: &str) -> Vec<Credential<'_>> {
    let value_after = |start: usize, end: usize| {
        let end = text.len() - text[end..].trim_start_matches([' ', '\t']).len();
        let value = VALUE.captures(&text[end..])?.iter().skip(1).flatten().next()?;
        Some(Credential { lead: text[start..end + value.start()].trim_start(), value: value.as_str() })
    };
    let mut found = vec![];
    let mut at = 0;
    while let Some(parts) = NAME.captures_at(text, at) {
        let (Some(whole), Some(name)) = (parts.get(0), parts.get(1).or(parts.get(3))) else { break };
        // The space after one option may be the one before the next.
        at = name.end();
        // After `NAME=` and a space, a shell's command begins.
        let is_unset = text[at..].starts_with("= ");
        found.extend(value_after(name.start(), whole.end()).filter(|Credential { value, .. }| {
            let is_prose = parts.get(2).is_some() && value.chars().all(char::is_alphabetic);
            let is_next_option = parts.get(3).is_some() && value.starts_with(['-', '|', '<', '>']);
            !(is_unset || is_prose || is_next_option || value.starts_with('=')) && is_secret(name.as_str(), value)
        }));
    }
    for parts in LEAD.captures_iter(text) {
        let Some(whole) = parts.get(0) else { continue };
        let end = parts.get(1).map_or(whole.end(), |quote| quote.start());
        let is_prompt = whole.as_str().ends_with("-p") && text[end..].starts_with(' ');
        found.extend(value_after(whole.start(), end).filter(|_| !is_prompt));
    }
    for parts in LOGIN.captures_iter(text) {
        let (Some(whole), Some(user)) = (parts.get(0), parts.get(1)) else { continue };
        // A token may stand in the user's place.
        let values =
            parts.get(2).filter(|it| !it.is_empty()).into_iter().chain(is_token(user.as_str()).then_some(user));
        found.extend(
            values.map(|value| Credential { lead: &text[whole.start()..value.start()], value: value.as_str() }),
        );
    }
    found
}

/// Whether a variable, option or parameter with this name and value is a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let is_path = value.starts_with(['/', '.', '~']) && std::path::Path::new(value).exists();
    let lower = name.to_ascii_lowercase();
    let words: Vec<_> = lower.split(['_', '-', '.']).filter(|word| !word.is_empty()).collect();
    let ends_in = |ends: &[&str]| ends.iter().any(|end| words.concat().ends_with(end));
    if is_path || name == "PWD" || words.first() == Some(&"no") || SWITCHES.contains(&&*value.to_ascii_lowercase()) {
        return false;
    }
    ends_in(&PASSWORD_ENDS)
        || words.last().is_some_and(|word| PASSWORD_WORDS.contains(word))
        || (ends_in(&TOKEN_ENDS) && value.parse::<u16>().is_err())
        || (words.iter().any(|word| DOUBTFUL_WORDS.contains(word)) && looks_random(value) && !value.contains("://"))
}

/// Names end in their digits, if they have any, and change their case only between words.
pub fn looks_random(value: &str) -> bool {
    let pairs = || value.as_bytes().array_windows();
    let changes = pairs().filter(|[a, b]| a.is_ascii_lowercase() && b.is_ascii_uppercase()).count();
    value.len() >= 8
        && (pairs().any(|[a, b]| a.is_ascii_digit() && b.is_ascii_alphabetic())
            || (changes > 3 && changes * 6 > value.len()))
}

/// A user's name may look random too, but is shorter.
fn is_token(user: &str) -> bool {
    user.len() >= 20 && looks_random(user)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<&str> {
        let mut values = Vec::from_iter(credentials_in(text).iter().map(|it| it.value));
        values.dedup();
        values
    }

    #[test]
    fn a_credential_is_found_in_each_usual_place() {
        for text in [
            "PGPASSWORD=s3cret psql -U owner",
            "export DB_PASS='s3cret'; make",
            "env CACHE_URL=redis://:s3cret@cache/0 pytest",
            "amqp://app:s3cret@a:5672/,http://b/c@d",
            "https://api/v1?user=a&access_token=s3cret&b=1",
            "jdbc:sqlserver://db;user=a;Pwd=s3cret;b=1",
            "migrate -v --password s3cret up",
            "migrate --api-key=s3cret",
            "JAVA_OPTS=-Dspring.datasource.password=s3cret",
            r#"{"clientSecret":"s3cret"}"#,
            "curl -H 'X-Api-Key: s3cret'",
            "curl -H 'Authorization: Bearer s3cret'",
            "curl -s -u ann:s3cret http://a",
            "redis-cli -n 1 -a s3cret flushdb",
            "mysql -u root -ps3cret",
            r#"psql -c "ALTER ROLE a PASSWORD 's3cret'""#,
            r"psql -c 'ALTER ROLE a password '\''s3cret'\'''",
            r#"psql -c 'ALTER ROLE a PASSWORD '"'"'s3cret'"'"''"#,
            "CREATE ROLE a PASSWORD $x$s3cret$x$",
            r#"PlainLoginModule required username=\"a\" password=\"s3cret\";"#,
        ] {
            assert_eq!(values(text), ["s3cret"], "{text}");
        }
    }

    #[test]
    fn a_credential_is_found_whole() {
        assert_eq!(values("PASSWORD=\"é b;c\" make"), ["é b;c"]);
        assert_eq!(values("ALTER ROLE a PASSWORD 'it''s me'"), ["it''s me"]);
        assert_eq!(values("s3://id:a/b+c@bucket redis://:p@ss@cache"), ["a/b+c", "p@ss"]);
        assert_eq!(values("https://ghp_a1b2c3d4e5f6g7h8i9@git/a"), ["ghp_a1b2c3d4e5f6g7h8i9"]);
        assert_eq!(values("STRIPE_KEY=sk_live_4bcd3f"), ["sk_live_4bcd3f"]);
    }

    #[test]
    fn other_settings_are_no_credentials() {
        for text in [
            "SORT_KEY=created_at PARTITION_KEY=address_line1 KEY=createdAtUtc",
            "PWD=/home/a MAX_TOKEN=4096 USE_TOKEN=false PASSWORD_FILE=secrets/db BYPASS=cache",
            "PGPASSWORD= psql --no-password app --password -h db",
            "pytest tests/test_token.py::test_password -k token",
            "npm run test:token:unit",
            "mysql -p app",
            "http://host:8080/a@b postgres://ann@db/app",
            "fix token: refresh it",
        ] {
            assert_eq!(values(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn a_value_from_the_shell_names_its_variable() {
        let found = credentials_in(r#"A_TOKEN=$ONE B_TOKEN="${TWO}" C_TOKEN=$(cat f) D_TOKEN='$2b$x'"#);
        assert_eq!(Vec::from_iter(found.iter().map(Credential::variable)), [Some("ONE"), Some("TWO"), Some(""), None]);
    }
}
