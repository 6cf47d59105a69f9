cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(RegSure)

# The addresses are placeholders until the repository is published. RegSure.json holds the same one.
set(EXTENSION_HOMEPAGE "https://example.org/RegSure")
set(EXTENSION_CONTRIBUTORS "The RegSure developers")
set(EXTENSION_DESCRIPTION "Image registration that chooses its own method and says how far the result can be trusted: for pairs of volumes (RegSelect), long sequences (MSTSequence) and landmarks (LandmarkError). Research software, not a medical device.")
set(EXTENSION_ICONURL "https://example.org/RegSure/Resources/RegSure.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/RegSure/Resources/Screenshots/regselect.png")
set(EXTENSION_DEPENDS "NA")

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
