//! Finds the passwords, tokens and keys that the settings hold, so that they can be masked.

use super::{Settings, TOKEN_VARIABLE};
use crate::address;
use crate::support::credentials::{Credential, credentials_in, is_secret};
use crate::support::environment::Environment;
use crate::support::secrets::Secrets;
use crate::support::text::{command_line, percent_decoded};

impl Secrets {
    /// Those in the servers' addresses, the environment and the commands.
    pub fn of(settings: &Settings) -> Self {
        let mut secrets = Self::default();
        let mut public = vec![];
        for address in settings.real_postgres() {
            public.extend([&*address.user, &*address.database]);
            address.password.iter().for_each(|password| secrets.add(password, &public));
        }
        let variables = Vec::from_iter(settings.environment.iter().map(|(_, value)| value));
        let arguments = settings.command.iter().chain(&settings.reset).chain(&settings.setup).map(String::as_str);
        let words = arguments.clone().flat_map(|argument| argument.split([' ', '\'', '"', '=']));
        let texts = variables.into_iter().chain(arguments);
        for (password, [user, database]) in texts.clone().chain(words).flat_map(address::passwords) {
            secrets.add(&password, &[&user, &database]);
        }
        public.extend(settings.environment.get("PGUSER"));
        for (name, value) in settings.environment.iter().chain(assignments(&settings.command)) {
            if is_secret(name, value) {
                secrets.add_other(value, &public);
            }
        }
        // An option and its password may be two arguments. A script is among `texts`, and quoting it would garble it.
        let line = command_line(&Vec::from_iter(outside_scripts(&settings.command).cloned()));
        let options = settings.real_postgres().filter_map(|address| address.options.as_deref());
        for found in texts.chain([&*line]).chain(options).flat_map(credentials_in) {
            secrets.add_written(&found, &settings.environment, &public);
        }
        settings.kafka_security.login().inspect(|login| secrets.add(&login.password, &[&login.user]));
        settings.environment.get(TOKEN_VARIABLE).inspect(|token| secrets.add(token, &[]));
        secrets
    }

    /// Adds a credential as it is written, and as the program gets it from a URL, from SQL or from a shell.
    fn add_written(&mut self, found: &Credential<'_>, environment: &Environment, public: &[&str]) {
        // A reference to a variable gives nothing away, and a replay can still run it.
        match found.variable().map(|name| (name, environment.get(name))) {
            Some((_, Some(value))) => self.add_other(value, public),
            Some((name, None)) if !name.contains(char::is_lowercase) => {}
            _ => {
                self.add_found(found, public);
                let value = found.value;
                for plain in [percent_decoded(value), value.replace("''", "'"), value.replace('\\', "")] {
                    self.add_other(&plain, public);
                }
            }
        }
    }
}

/// What follows `-c` is a script.
fn outside_scripts(command: &[String]) -> impl Iterator<Item = &String> {
    let pairs = command.array_windows().filter(|[option, _]| !(option.starts_with('-') && option.ends_with('c')));
    command.first().into_iter().chain(pairs.map(|[_, argument]| argument))
}

/// The arguments that are one `NAME=value` each, whatever characters the value has.
fn assignments(command: &[String]) -> impl Iterator<Item = (&str, &str)> {
    outside_scripts(command).filter_map(|argument| argument.split_once('=')).filter(|(name, _)| !name.contains(' '))
}
