//! What a test can do to the stand-in. Naming a group, host or instance that is not there panics.

use std::time::Duration;

use jiff::Timestamp;

use super::world::{Order, Region};
use super::{Aws, Call, Ending, Gate, GroupSpec, Records, When};

impl Aws {
    pub fn records(&self) -> Records {
        self.shared.world.lock().records()
    }

    /// For a stand-in that runs for long, as the calls would pile up.
    pub fn forget_calls(&self) {
        self.shared.world.lock().calls.clear();
    }

    /// Leaves the wall clock for good. The first call only names the present, and no time passes.
    pub fn set_now(&self, now: Timestamp) {
        self.shared.world.lock().clock.set(now);
    }

    /// Makes all that has happened so far older by this much.
    pub fn age(&self, by: Duration) {
        self.shared.world.lock().clock.age(by);
    }

    /// Shows each call to `hook` before and after it takes effect. The hook may use this handle,
    /// but for `on_call` itself.
    pub fn on_call(&self, hook: impl FnMut(&Call, When) -> Gate + Send + 'static) {
        *self.shared.hook.lock() = Box::new(hook);
    }

    pub fn add_group(&self, region: &str, name: &str, spec: GroupSpec) {
        self.in_region(region, |region| region.add_group(name, spec));
    }

    /// A change to what the template holds makes a new version of it.
    pub fn edit_group(&self, region: &str, name: &str, edit: impl FnOnce(&mut GroupSpec)) {
        self.change(name, region, |region| region.group_mut(name).map(|group| group.edit(edit)));
    }

    pub fn set_ami(&self, region: &str, name: &str, ami: &str) {
        self.edit_group(region, name, |spec| spec.ami = ami.into());
    }

    /// While there is a message, every launch fails with it.
    pub fn fail_launches(&self, region: &str, name: &str, message: Option<&str>) {
        let message = message.map(str::to_owned);
        self.change(name, region, |region| {
            region.group_mut(name).map(|group| group.failure = message)
        });
    }

    /// Dooms the instances that are launched from now on, until `None`.
    pub fn end_instances(&self, region: &str, name: &str, ending: Option<Ending>) {
        self.change(name, region, |region| {
            region.group_mut(name).map(|group| group.ending = ending)
        });
    }

    /// Has root volume swaps end in a state such as `failed`, or stay `in-progress`, until `None`.
    pub fn fail_swaps(&self, region: &str, state: Option<&'static str>) {
        self.in_region(region, |region| region.swap_failure = state);
    }

    /// Gives an AMI a macOS that only hosts which are prepared or scrubbed from now on can boot.
    /// Unless it `is_tagged`, the API does not tell.
    pub fn release_macos(&self, region: &str, ami: &str, is_tagged: bool) {
        self.in_region(region, |region| {
            region.firmware += 1;
            region.images.insert(ami.into(), (region.firmware, is_tagged));
        });
    }

    pub fn delete_template(&self, region: &str, name: &str) {
        self.change(name, region, |region| {
            region.group_mut(name).map(|group| group.versions.clear())
        });
    }

    /// With its instances, its template and its host resource group. Its hosts stay.
    pub fn delete_group(&self, region: &str, name: &str) {
        self.change(name, region, |region| region.delete_group(name));
    }

    /// How many more hosts can be bought. A released one does not come back. `None` is no limit.
    pub fn set_stock(&self, region: &str, hosts: impl Into<Option<usize>>) {
        self.in_region(region, |region| region.stock = hosts.into());
    }

    /// How many hosts can be allocated at once. `None` is no limit.
    pub fn set_quota(&self, region: &str, hosts: impl Into<Option<usize>>) {
        self.in_region(region, |region| region.quota = hosts.into());
    }

    /// Every call gets a 503, while the region's own work goes on.
    pub fn set_outage(&self, region: &str, down: bool) {
        self.in_region(region, |region| region.down = down);
    }

    /// Throttles the next so many calls.
    pub fn throttle(&self, region: &str, calls: u32) {
        self.in_region(region, |region| region.throttled = calls);
    }

    /// Replaces the actions that IAM denies.
    pub fn deny(&self, region: &str, actions: &'static [&'static str]) {
        self.in_region(region, |region| region.denied = actions);
    }

    /// Adds an untagged host, whatever the stock and quota, and returns its id.
    pub fn add_foreign_host(&self, region: &str, member_of: Option<&str>) -> String {
        self.in_region(region, |region| {
            let spec =
                member_of.and_then(|name| region.group(name)).map(|group| group.spec.clone());
            let order = Order::like(&region.name, &spec.unwrap_or_default(), member_of);
            region.add_host(order)
        })
    }

    pub fn tag_host(&self, host: &str, key: &str, value: &str) {
        let tag = || [(key.to_owned(), value.to_owned())];
        self.find(host, |region| region.host_mut(host).map(|host| host.order.tags.extend(tag())));
    }

    /// Holds a host in a state such as `under-assessment` or `permanent-failure`, until `None`.
    pub fn set_host_state(&self, host: &str, state: impl Into<Option<&'static str>>) {
        let state = state.into();
        self.find(host, |region| region.host_mut(host).map(|host| host.forced_state = state));
    }

    /// Announces a reboot of the instance's host. When the time comes, its group replaces it.
    pub fn schedule_event(&self, instance: &str) {
        self.find(instance, |region| region.schedule_event(instance, "system-reboot"));
    }

    /// The same for a retirement, after which its host still looks sound.
    pub fn schedule_retirement(&self, instance: &str) {
        self.find(instance, |region| region.schedule_event(instance, "instance-retirement"));
    }

    /// Ends the instance's event harmlessly. It stays listed, as `[Completed]`.
    pub fn complete_event(&self, instance: &str) {
        self.find(instance, |region| {
            region.instance_mut(instance)?.event.as_mut().map(|event| event.completed = true)
        });
    }

    /// Fails the instance's health check, which ignores protection.
    pub fn replace_unhealthy(&self, instance: &str) {
        self.find(instance, |region| region.replace_unhealthy(instance));
    }

    fn in_region<T>(&self, region: &str, change: impl FnOnce(&mut Region) -> T) -> T {
        self.shared.world.lock().change(region, change)
    }

    fn change(&self, group: &str, region: &str, change: impl FnOnce(&mut Region) -> Option<()>) {
        assert!(self.in_region(region, change).is_some(), "{region} has no group {group}");
    }

    fn find(&self, id: &str, change: impl Fn(&mut Region) -> Option<()>) {
        let regions: Vec<_> = self.shared.world.lock().regions.keys().cloned().collect();
        let found = regions.iter().any(|region| self.in_region(region, &change).is_some());
        assert!(found, "no region has {id}");
    }
}
