//! A page's forms, and what a browser would submit for them.

use std::collections::HashMap;

use url::Url;

use super::budget::TooComplex;
use super::document::{Document, Parse};
use super::reader::Reader;
use super::tree::{NodeId, ROOT};

#[derive(Debug)]
pub struct Form {
    /// `None` if it is not a URL.
    pub action: Option<Url>,
    pub is_post: bool,
    /// The controls that have a name and are enabled, in order.
    pub controls: Vec<Control>,
}

#[derive(Debug)]
pub struct Control {
    pub name: String,
    /// `None` if it is not submitted, as for a box that is not checked.
    pub value: Option<String>,
    pub role: ControlRole,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControlRole {
    Password,
    /// Any other field that a person types in.
    Text,
    /// A hidden field, or a choice.
    Preset,
    Submit,
}

impl Form {
    pub fn all(document: &Document) -> Result<Vec<Self>, TooComplex> {
        document.read(Parse::Standard, |reader| {
            let tree = reader.tree;
            let elements = || tree.elements(tree.descendants(ROOT));
            let ids: Vec<NodeId> = elements().filter(|&id| tree.is_named(id, "form")).collect();
            let mut forms: Vec<Self> = ids.iter().map(|&id| Self::new(reader, id, document.url)).collect();
            let named =
                ids.iter().enumerate().rev().filter_map(|(index, &id)| Some((tree.attribute(id, "id")?, index)));
            let named: HashMap<_, _> = named.collect();
            for id in elements() {
                let Some(control) = Control::new(reader, id) else { continue };
                // The parser leaves a form inside a table empty, and its controls follow it.
                let holds_it = |&index: &usize| id < tree.end(ids[index]) || tree.descendants(ids[index]).is_empty();
                let owner = match tree.attribute(id, "form") {
                    Some(name) => named.get(&name).copied(),
                    None => ids.partition_point(|&form| form < id).checked_sub(1).filter(holds_it),
                };
                if let Some(index) = owner {
                    forms[index].controls.push(control);
                }
            }
            forms.iter_mut().for_each(Self::press_first_button);
            reader.budget.check().map(|()| forms)
        })
    }

    fn new(reader: &Reader, id: NodeId, page: &Url) -> Self {
        let action = reader.attribute(id, "action").filter(|action| !action.trim().is_empty());
        Self {
            action: action.map_or(Some(page.clone()), |action| reader.base_url().join(&action).ok()),
            is_post: reader.attribute(id, "method").is_some_and(|method| method.eq_ignore_ascii_case("post")),
            controls: Vec::new(),
        }
    }

    /// Only the button that Enter would press is submitted.
    fn press_first_button(&mut self) {
        self.controls.iter_mut().filter(|it| it.role == ControlRole::Submit).skip(1).for_each(|it| it.value = None);
        self.controls.retain(|control| !control.name.is_empty());
    }

    pub fn names_of(&self, role: ControlRole) -> impl Iterator<Item = &str> {
        self.controls.iter().filter(move |control| control.role == role).map(|control| control.name.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.controls.iter().any(|control| control.name == name)
    }
}

impl Control {
    fn new(reader: &Reader, id: NodeId) -> Option<Self> {
        let tree = reader.tree;
        let tag = ["input", "button", "select", "textarea"].into_iter().find(|tag| tree.is_named(id, tag))?;
        let attribute = |name| reader.attribute(id, name).map(String::from);
        let value = || attribute("value").or(Some(String::new()));
        let (role, value) = match (tag, attribute("type").unwrap_or_default().to_ascii_lowercase().as_str()) {
            ("select", _) => (ControlRole::Preset, chosen_option(reader, id)),
            ("textarea", _) => (ControlRole::Text, Some(reader.exact_text(id))),
            (_, "button" | "reset" | "file" | "image") => return None,
            ("button", _) | (_, "submit") => (ControlRole::Submit, value()),
            (_, "checkbox" | "radio") => {
                (ControlRole::Preset, attribute("checked").map(|_| attribute("value").unwrap_or("on".into())))
            }
            (_, "hidden") => (ControlRole::Preset, value()),
            (_, "password") => (ControlRole::Password, value()),
            _ => (ControlRole::Text, value()),
        };
        attribute("disabled").is_none().then(|| Self { name: attribute("name").unwrap_or_default(), value, role })
    }
}

fn chosen_option(reader: &Reader, select: NodeId) -> Option<String> {
    let tree = reader.tree;
    let options = || tree.elements(tree.descendants(select)).filter(|&id| tree.is_named(id, "option"));
    let chosen = options().find(|&id| tree.attribute(id, "selected").is_some()).or_else(|| options().next())?;
    Some(reader.attribute(chosen, "value").map_or_else(|| reader.exact_text(chosen).trim().into(), String::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_holds_what_a_browser_would_submit() {
        let html = "<base href=/base/><input name=outside><input name=early form=f value=1>\
            <form id=f method=POST action=go><input type=hidden name=token value=' a&amp;b'><input name=off disabled>\
            <input type=checkbox name=stay checked><input type=checkbox name=spam><textarea name=note>hi</textarea>\
            <select name=realm><option>a<option selected>b</select><button name=in>In</button>\
            <input type=submit name=forgot value=x></form><input name=after>\
            <table><form><tr><td><input type=password name=pw></td></tr></form></table>";
        let url = "http://a.test/login?x=1".parse().unwrap();
        let forms = Form::all(&Document::new(Some(html), Some("text/html"), &url)).unwrap();
        let submitted = |form: &Form| {
            let pairs = form.controls.iter().filter_map(|it| Some(format!("{}={}", it.name, it.value.as_ref()?)));
            format!("{} {} {}", form.is_post, form.action.as_ref().unwrap(), Vec::from_iter(pairs).join(","))
        };
        assert_eq!(
            Vec::from_iter(forms.iter().map(submitted)),
            [
                "true http://a.test/base/go early=1,token= a&b,stay=on,note=hi,realm=b,in=",
                "false http://a.test/login?x=1 pw="
            ]
        );
    }
}
