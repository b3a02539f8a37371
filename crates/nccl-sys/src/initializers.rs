//! NCCL's initializer macros, which bindgen cannot translate.

use crate::ncclConfig_t;

/// The values are NCCL's, and a test compares them with the macros.
const CONFIG_MAGIC: u32 = 0xcafe_beef;

/// `NCCL_CONFIG_INITIALIZER`: every setting undefined.
pub fn config_initializer() -> ncclConfig_t {
    // Filled by words, so that it also fits the struct that `bindgen` makes from another release.
    let words = [i32::MIN; size_of::<ncclConfig_t>() / size_of::<i32>()];
    // SAFETY: the sizes are equal, and the struct has only integers and raw pointers.
    let undefined: ncclConfig_t = unsafe { core::mem::transmute(words) };
    ncclConfig_t {
        size: size_of::<ncclConfig_t>(),
        magic: CONFIG_MAGIC,
        version: crate::NCCL_VERSION_CODE,
        netName: core::ptr::null(),
        #[cfg(not(no_comm_name))]
        commName: core::ptr::null(),
        ..undefined
    }
}

/// `NCCL_SIM_INFO_INITIALIZER`. With `bindgen`, it needs a release that has that macro.
#[cfg(not(no_sim_info))]
pub fn sim_info_initializer() -> crate::ncclSimInfo_t {
    const MAGIC: u32 = 0x7468_5283;
    let size = size_of::<crate::ncclSimInfo_t>();
    crate::ncclSimInfo_t { size, magic: MAGIC, version: crate::NCCL_VERSION_CODE, estimatedTime: -1.0 }
}

/// `NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER`. With `bindgen`, it needs a release that has that macro.
#[cfg(not(no_device_initializers))]
pub fn dev_comm_requirements_initializer() -> crate::ncclDevCommRequirements_t {
    #[cfg(generated_bindings)]
    return include!(concat!(env!("OUT_DIR"), "/requirements.rs"));
    #[cfg(not(generated_bindings))]
    crate::ncclDevCommRequirements_t {
        size: size_of::<crate::ncclDevCommRequirements_t>(),
        magic: CONFIG_MAGIC,
        version: crate::NCCL_VERSION_CODE,
        ginContextCount: 4,
        ..Default::default()
    }
}

/// `NCCL_COMM_PROPERTIES_INITIALIZER`. With `bindgen`, it needs a release that has that macro.
#[cfg(not(no_device_initializers))]
pub fn comm_properties_initializer() -> crate::ncclCommProperties_t {
    let size = size_of::<crate::ncclCommProperties_t>();
    crate::ncclCommProperties_t {
        size,
        magic: CONFIG_MAGIC,
        version: crate::NCCL_VERSION_CODE,
        ..Default::default()
    }
}
