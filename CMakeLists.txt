cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(RegSure)

# RegSure has no web page, so the three addresses are empty. Extension Wizard needs EXTENSION_HOMEPAGE to be set.
set(EXTENSION_HOMEPAGE "")
set(EXTENSION_CONTRIBUTORS "The RegSure developers")
set(EXTENSION_DESCRIPTION "Image registration that chooses its own method and says how far the result can be trusted: for pairs of volumes (RegSelect), long sequences (MSTSequence) and landmarks (LandmarkError). Research software, not a medical device.")
set(EXTENSION_ICONURL "")
set(EXTENSION_SCREENSHOTURLS "")
set(EXTENSION_DEPENDS "NA")
# The package would otherwise be described by Slicer's own two files.
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(RegSelect)
add_subdirectory(MSTSequence)
add_subdirectory(LandmarkError)

# The package goes beside the modules, where Slicer's path finds it. Slicer drops unlisted files without a word, so
# the list is every file in it.
file(GLOB_RECURSE PACKAGE_FILES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} regsure/*)
list(FILTER PACKAGE_FILES EXCLUDE REGEX "/__pycache__/|/[.]")
set(PACKAGE_SCRIPTS ${PACKAGE_FILES})
list(FILTER PACKAGE_SCRIPTS INCLUDE REGEX "[.]py$")
list(FILTER PACKAGE_FILES EXCLUDE REGEX "[.]py$")
slicerMacroBuildScriptedModule(
  NAME RegSurePackage
  SCRIPTS ${PACKAGE_SCRIPTS}
  RESOURCES ${PACKAGE_FILES} Resources/RegSureHeadless.py
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
