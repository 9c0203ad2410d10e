//! Command lines that messages suggest to the user. They show placeholders in place of secrets.

use std::path::PathBuf;

use super::flag::{Flag, Merge};
use super::layer::Layer;
use crate::text::{flag_with_value, shell_word, without_logins};

/// A command that begins with `start`, quoted for a shell.
pub fn command(start: &str, inputs: &[PathBuf], flags: &Layer) -> String {
    let mut words = vec![start.to_owned()];
    words.extend(inputs.iter().map(|input| shell_word(&without_logins(&input.to_string_lossy()))));
    words.extend(flags.entries().map(|(flag, value)| {
        if flag.is_switch() {
            return format!("--{}", flag.name);
        }
        flag_with_value(&flag.name, flag.placeholder(value).as_deref().unwrap_or(value))
    }));
    words.join(" ")
}

/// The flags that a replay must be given again if no `.run` file has saved them.
pub fn all_for_replay(typed: &Layer) -> Layer {
    typed.only(Flag::is_inherited)
}

/// The flags that a replay must be given again although a `.run` file has saved the rest.
pub fn secrets_for_replay(typed: &Layer) -> Layer {
    all_for_replay(typed).only_values(|flag, value| match flag.merge {
        // Values that replace the saved ones must all be repeated, even those that are not secrets.
        Merge::Replace => typed.values(&flag.name).iter().any(|value| flag.placeholder(value).is_some()),
        _ => flag.placeholder(value).is_some(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::layer::tests::typed;
    use super::*;

    #[test]
    fn a_suggested_command_has_no_secret() {
        let run = typed("--rate 5/s -H 'X-Key: hush' -H 'Accept: a/b' --proxy h:1:me:hush --proxy h:2");
        let command = command("scrape", &["http://me:hush@a.test".into()], &secrets_for_replay(&run));
        assert_eq!(command, "scrape 'http://***@a.test' --header 'X-Key: <SECRET>' --proxy '<PROXY>' --proxy h:2");
    }
}
