//! How a reply with status 200 says that it is an error: by the members of its JSON, or by its words.

use serde_json::Value;

use super::extract::is_blank;

/// A pattern for the words with which block and challenge pages refuse.
pub const REFUSAL_WORDS: &str = "captcha|too many requests|rate.?limit|slow down|unusual traffic\
    |automated (access|requests|queries)|(you are|you're|are you|not) (a )?(human|robot|bot)\\b|checking your browser\
    |just a moment|access (is |has been )?denied|request (was |has been )?(blocked|rejected)|been (temporarily )?blocked\
    |error establishing a database connection|zugriff verweigert|zu viele anfragen|accès (refusé|interdit)\
    |trop de requêtes|acceso denegado|demasiadas solicitudes|acesso negado|accesso negato|troppe richieste\
    |(Д|д)оступ запрещ|много запросов|访问被拒绝|过于频繁|アクセスが(拒否|集中)";

/// Whether a JSON member of this name describes an error, and so is no data.
pub fn is_error_name(name: &str) -> bool {
    let names = ["error", "errors", "error_message", "errorMessage", "error_description"];
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Many APIs have an `error` of `null`, `false`, `0` or `[]` in every reply, which reports none.
pub fn reports_error(json: &Value) -> bool {
    json.as_object().into_iter().flatten().any(|(name, value)| match value {
        Value::Bool(false) => name == "ok" || name == "success",
        Value::Object(members) if members.is_empty() => false,
        _ => is_error_name(name) && !is_blank(value) && *value != 0,
    })
}

/// Whether the reply reports an error, and has a list whose items are null or have only null members. GraphQL keeps
/// the length of a list whose items it could not resolve.
pub fn has_error_for_items(json: &Value) -> bool {
    reports_error(json) && has_null_list(json)
}

fn has_null_list(json: &Value) -> bool {
    let is_null = |item: &Value| item.is_null() || item.as_object().is_some_and(|it| it.values().all(Value::is_null));
    match json {
        Value::Array(items) => (!items.is_empty() && items.iter().all(is_null)) || items.iter().any(has_null_list),
        Value::Object(members) => members.values().any(has_null_list),
        _ => false,
    }
}

/// Whether the value is an empty array, or holds one where no error is reported.
pub fn has_empty_list(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.is_empty() || items.iter().any(has_empty_list),
        Value::Object(members) => {
            !reports_error(json) && members.iter().any(|(name, value)| !is_error_name(name) && has_empty_list(value))
        }
        _ => false,
    }
}
