//! Finds tabs and accordions. Their panels are content although they are hidden at first, and their buttons are labels.

use std::collections::{HashMap, HashSet, VecDeque};

use super::attributes::{has_class, has_value, has_word};
use crate::page::tag::Tag;
use crate::page::tree::{NodeId, Tree};

/// The attributes in which a tab or a button names its panel, with or without `#`.
const PANEL_REFERENCES: [&str; 4] = ["aria-controls", "data-bs-target", "data-target", "href"];

#[derive(Default)]
pub struct Panels {
    /// The panels, and the buttons that open them.
    pub shown: HashSet<NodeId>,
    /// Each panel's tab, which is written at the start of the panel instead of in its own place.
    pub tab_of: HashMap<NodeId, NodeId>,
    pub moved_tabs: HashSet<NodeId>,
}

impl Panels {
    pub fn find(tree: &Tree, root: NodeId) -> Self {
        let mut panels = Self::default();
        // The tabs and buttons that name a panel, by its id, and the tabs by their own ids.
        let mut controls: HashMap<String, NodeId> = HashMap::new();
        let mut tabs_by_id: HashMap<String, NodeId> = HashMap::new();
        // Tabs that name no panel belong to the next panels in order. Tabs can nest, so each row of them has a queue.
        let mut tab_rows: Vec<VecDeque<NodeId>> = Vec::new();
        let mut is_in_row = false;
        let mut tabs = HashSet::new();
        // MkDocs marks the element around its tabs, and not the tabs.
        let mut label_row = None;
        for id in tree.elements(tree.descendants(root)) {
            let attribute = |name| tree.attribute(id, name);
            if controls.is_empty() && label_row != Some(tree.parent(id)) && !may_take_part(tree, id) {
                continue;
            }
            label_row = has_class(tree, id, &["tabbed-labels"]).then_some(id).or(label_row);
            let has_role =
                ["role", "data-toggle", "data-bs-toggle"].iter().any(|name| has_value(tree, id, name, "tab"));
            let is_tab = has_role || label_row == Some(tree.parent(id));
            tabs.extend(is_tab.then_some(id));
            if is_tab || is_toggle(tree, id) {
                let panel = PANEL_REFERENCES.into_iter().find_map(attribute).filter(|name| name != "#");
                if is_tab || is_title(tree, id) {
                    panels.shown.insert(id);
                }
                tabs_by_id.extend(attribute("id").filter(|_| is_tab).map(|name| (name.into(), id)));
                if let Some(panel) = panel {
                    controls.insert(panel.trim_start_matches('#').into(), id);
                } else if is_tab {
                    tab_rows.extend((!std::mem::replace(&mut is_in_row, true)).then(VecDeque::new));
                    tab_rows.last_mut().into_iter().for_each(|row| row.push_back(id));
                }
                continue;
            }
            let is_tab_panel =
                has_word(tree, id, "role", &["tabpanel"]) || has_class(tree, id, &["tab-pane", "tabbed-block"]);
            let mut control = attribute("id").and_then(|name| controls.remove(&*name));
            if is_tab_panel {
                is_in_row = false;
                control = control.or_else(|| tabs_by_id.remove(&*attribute("aria-labelledby")?));
                control = control.or_else(|| tab_rows.last_mut()?.pop_front());
                tab_rows.pop_if(|row| row.is_empty());
            }
            if is_tab_panel || control.is_some() {
                panels.shown.extend(control.into_iter().chain([id]));
            }
            if let Some(tab) = control.filter(|&tab| tabs.contains(&tab) && tree.end(tab) <= id) {
                panels.tab_of.insert(id, tab);
                panels.moved_tabs.insert(tab);
            }
        }
        panels
    }
}

/// A quick test that rules out most elements, apart from panels that only a button's reference marks.
fn may_take_part(tree: &Tree, id: NodeId) -> bool {
    let is_sign = |index| match tree.attribute_name(id, index) {
        "class" => tree.attribute_value(id, index).contains("tab"),
        name => !matches!(name, "href" | "id" | "src" | "title"),
    };
    tree.node(id).tag == Tag::Button || (0..tree.attribute_count(id)).any(is_sign)
}

/// A button that shows and hides a part of the page. One that opens a menu or a dialog is not.
fn is_toggle(tree: &Tree, id: NodeId) -> bool {
    let has = |name| tree.attribute(id, name).is_some();
    let is_button = tree.node(id).tag == Tag::Button;
    let collapses =
        || has_word(tree, id, "data-toggle", &["collapse"]) || has_word(tree, id, "data-bs-toggle", &["collapse"]);
    (has("aria-expanded") || (is_button && (is_title(tree, id) || collapses()))) && !has("aria-haspopup")
}

/// Whether a button is the title of a section, as an accordion's question is.
fn is_title(tree: &Tree, id: NodeId) -> bool {
    let is_heading = |id| matches!(tree.node(id).tag, Tag::Heading | Tag::Definition);
    let is_first_in_parent = tree.children(tree.parent(id)).take(3).take_while(|&child| child != id).all(|child| {
        !tree.node(child).is_element() && (!tree.node(child).is_text() || tree.content(child).trim().is_empty())
    });
    (is_heading(tree.parent(id)) && is_first_in_parent)
        || tree.elements(tree.descendants(id)).take(2).any(is_heading)
        || has_word(tree, id, "class", &["accordion", "collapsible", "faq", "question"])
}
