derail_library(sim_base HOT FOLDERS . strategy storage LINKS derail_base)
derail_library(sim TENSORS FOLDERS tensor LINKS derail_sim_base derail_model)
include(record/record.cmake)
