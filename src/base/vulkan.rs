//! The devices that Vulkan's loader lists: AMD's and Intel's cards, and any other with a driver.

use super::hint::{Hint, hinted};
use anyhow::{Context, Result, anyhow};
use ash::vk;

/// ggml's variable. It holds places in the loader's list.
pub const VISIBLE: &str = "GGML_VK_VISIBLE_DEVICES";
const DRIVER_HINT: &str =
    "install the card's Vulkan driver, such as mesa-vulkan-drivers, and check that you may open /dev/dri/renderD*";

/// From the worst to serve on to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Kind {
    #[display("software")]
    Software,
    /// Its memory is the host's.
    #[display("integrated")]
    Integrated,
    #[display("discrete")]
    Discrete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// Its place in the loader's list.
    pub number: usize,
    pub name: String,
    /// As in `radv Mesa 25.0.7`.
    pub driver: String,
    pub kind: Kind,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Those with Vulkan 1.2, which ggml needs. There are none without a loader or a driver.
pub fn devices() -> Vec<Device> {
    // SAFETY: the loader is a library made to be opened so.
    let Ok(loader) = (unsafe { ash::Entry::load() }) else { return Vec::new() };
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let order = vk::InstanceCreateInfo::default().application_info(&application);
    // SAFETY: each handle comes from this instance, and none is used after it has been destroyed.
    unsafe {
        let Ok(instance) = loader.create_instance(&order, None) else { return Vec::new() };
        let listed = instance.enumerate_physical_devices().unwrap_or_default().into_iter().enumerate();
        let devices = listed.filter_map(|(number, device)| describe(&instance, number, device)).collect();
        instance.destroy_instance(None);
        devices
    }
}

/// # Safety
/// `device` must be one that `instance` has listed.
unsafe fn describe(instance: &ash::Instance, number: usize, device: vk::PhysicalDevice) -> Option<Device> {
    let (mut driver, mut budget) =
        (vk::PhysicalDeviceDriverProperties::default(), vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default());
    let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
    let mut memory = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: see above. A driver leaves alone a structure that it does not know.
    unsafe {
        instance.get_physical_device_properties2(device, &mut all);
        instance.get_physical_device_memory_properties2(device, &mut memory);
    }
    let (properties, memory) = (all.properties, memory.memory_properties);
    let kind = match properties.device_type {
        vk::PhysicalDeviceType::DISCRETE_GPU | vk::PhysicalDeviceType::VIRTUAL_GPU => Kind::Discrete,
        vk::PhysicalDeviceType::INTEGRATED_GPU => Kind::Integrated,
        _ => Kind::Software,
    };
    let (mut total_bytes, mut free_bytes) = (0, 0);
    for (index, heap) in memory.memory_heaps_as_slice().iter().enumerate() {
        if kind == Kind::Integrated || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL) {
            // A budget of zero is one that the driver has not filled in.
            let allowed = Some(budget.heap_budget[index]).filter(|&bytes| bytes > 0).unwrap_or(heap.size);
            total_bytes += heap.size;
            free_bytes += allowed.min(heap.size).saturating_sub(budget.heap_usage[index]);
        }
    }
    let name = properties.device_name_as_c_str().ok()?.to_string_lossy().into_owned();
    let driver = [driver.driver_name_as_c_str().ok()?, driver.driver_info_as_c_str().ok()?];
    let driver = driver.map(|text| text.to_string_lossy()).join(" ");
    (properties.api_version >= vk::API_VERSION_1_2).then_some(Device {
        number,
        name,
        driver,
        kind,
        total_bytes,
        free_bytes,
    })
}

/// The first that `visible` names. Without it, a discrete GPU before an integrated one, and then the emptiest.
pub fn choose(devices: Vec<Device>, visible: Option<&str>) -> Result<Device> {
    let chosen = match visible {
        Some(visible) => {
            let number = visible.split([',', ' ']).find(|word| !word.is_empty()).and_then(|word| word.parse().ok());
            let named = devices.into_iter().find(|device| Some(device.number) == number);
            named
                .with_context(|| format!("{VISIBLE}={visible:?} names no device"))
                .hint("`ambient-engine doctor` lists them")?
        }
        None => {
            let best = devices.into_iter().rev().max_by_key(|device| (device.kind, device.free_bytes));
            best.context("no Vulkan device was found").hint(DRIVER_HINT)?
        }
    };
    if chosen.kind == Kind::Software {
        return Err(hinted(anyhow!("the Vulkan device {} is software, and no GPU", chosen.name), DRIVER_HINT));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_is_the_named_or_the_best_gpu_and_never_software() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(0..5);
            let device = |number| {
                let kind = random.choice([Kind::Software, Kind::Integrated, Kind::Discrete]).unwrap();
                Device {
                    number,
                    name: String::new(),
                    driver: String::new(),
                    kind,
                    total_bytes: 9,
                    free_bytes: random.u64(..3),
                }
            };
            let all: Vec<_> = (0..count).map(device).collect();
            let gpus = || all.iter().filter(|device| device.kind != Kind::Software);
            match choose(all.clone(), None) {
                Ok(best) => assert!(
                    gpus().any(|it| *it == best)
                        && gpus().all(|it| (it.kind, it.free_bytes) <= (best.kind, best.free_bytes))
                ),
                Err(_) => assert_eq!(gpus().count(), 0, "seed {seed}"),
            }
            for number in 0..5 {
                let named = choose(all.clone(), Some(&format!(" {number},0"))).ok();
                assert_eq!(named.as_ref(), gpus().find(|device| device.number == number), "seed {seed}");
            }
            assert!(choose(all, Some("")).is_err());
        }
    }
}
