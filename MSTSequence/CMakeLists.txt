slicerMacroBuildScriptedModule(
  NAME MSTSequence
  SCRIPTS MSTSequence.py
  RESOURCES Resources/Icons/MSTSequence.png Resources/UI/MSTSequence.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT MSTSequence.py)
endif()
