/// An object whose status the controller keeps.
pub struct Reported<S> {
    pub generation: i64,
    pub status: S,
}
