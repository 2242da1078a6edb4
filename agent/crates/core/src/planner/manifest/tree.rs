//! A YAML document as kubectl would type it, with the place of each value in the file.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use crate::model::document::Source;

pub enum Tree {
    Null,
    Text(String),
    /// A number or a boolean.
    Literal,
    List(Vec<Spanned<Self>>),
    Map(Vec<(String, Spanned<Self>)>),
}

impl Tree {
    pub fn get(&self, key: &str) -> Option<&Spanned<Self>> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    pub fn items(&self) -> &[Spanned<Self>] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// A place that is inside the document.
pub fn start(document: &Spanned<Tree>) -> Location {
    document.value.get("kind").unwrap_or(document).referenced
}

/// The items of a List, or else the document itself.
pub fn objects(document: &Spanned<Tree>) -> impl Iterator<Item = &Spanned<Tree>> {
    let items = document.value.get("items").map(|items| items.value.items());
    items.unwrap_or(std::slice::from_ref(document)).iter()
}

/// Where the field is that `cause` starts with, such as `spec.packages[2]`, in the object whose name
/// is at `name`.
pub fn locate(source: &Source, name: Location, cause: &str) -> Option<Location> {
    let documents = source.documents::<Spanned<Tree>>().ok()?;
    // The name was read from a copy with other documents blanked out, so its byte offset differs.
    let place = |location: Location| (location.line(), location.column());
    let has_name = |object: &&Spanned<Tree>| {
        let own = object.value.get("metadata").and_then(|metadata| metadata.value.get("name"));
        own.is_some_and(|own| place(own.referenced) == place(name))
    };
    let object = documents.iter().flat_map(objects).find(has_name)?;
    let path = cause.split([':', ' ']).next()?;
    let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    let field = steps.try_fold(object, |parent, step| match step.parse::<usize>() {
        Ok(index) => parent.value.items().get(index),
        Err(_) => parent.value.get(step),
    })?;
    Some(field.referenced)
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Tree, E> {
        Ok(Tree::Literal)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Tree, E> {
        Ok(Tree::Literal)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<Tree, E> {
        Ok(Tree::Literal)
    }

    /// To kubectl a commit such as 12e4567 is text, since it overflows a float.
    fn visit_f64<E: Error>(self, number: f64) -> Result<Tree, E> {
        Ok(if number.is_finite() { Tree::Literal } else { Tree::Text(number.to_string()) })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Tree, E> {
        Ok(Tree::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Map)
    }
}
