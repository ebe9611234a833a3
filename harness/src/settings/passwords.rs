//! Finds the passwords that the settings hold, so that they can be masked.

use super::{Settings, TOKEN_VARIABLE};
use crate::address;
use crate::support::secrets::Secrets;

impl Secrets {
    /// The passwords in the servers' addresses, the environment and the commands.
    pub fn of(settings: &Settings) -> Self {
        let mut secrets = Self::default();
        let mut public = vec![];
        for address in settings.real_postgres() {
            public.extend([&*address.user, &*address.database]);
            address.password.iter().for_each(|password| secrets.add(password, &public));
        }
        let variables = settings.environment.iter().map(|(_, value)| value);
        let arguments = settings.command.iter().chain(&settings.reset).chain(&settings.setup).map(String::as_str);
        let words = arguments.clone().flat_map(|argument| argument.split([' ', '\'', '"', '=']));
        for (password, [user, database]) in variables.chain(arguments).chain(words).flat_map(address::passwords) {
            secrets.add(&password, &[&user, &database]);
        }
        public.extend(settings.environment.get("PGUSER"));
        settings.environment.get("PGPASSWORD").into_iter().for_each(|password| secrets.add(password, &public));
        settings.kafka_security.login().inspect(|login| secrets.add(&login.password, &[&login.user]));
        settings.environment.get(TOKEN_VARIABLE).inspect(|token| secrets.add(token, &[]));
        secrets
    }
}
