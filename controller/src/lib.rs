//! The store on etcd. It is kept apart because `etcd-client` needs `protoc` to build.

mod etcd;

pub use etcd::{EtcdOptions, EtcdStore};
